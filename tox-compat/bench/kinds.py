"""What many kinds of waiting request add to a hand-over that has nothing to do with them."""

import json
import time
import uuid
from itertools import combinations_with_replacement, islice, product
from pathlib import Path

from bench.figures import Measure
from bench.requests import batches, fulfilled, new_request, take
from bench.run import Run, cpu_seconds
from harness.lab import Record, until
from harness.launchers import Launcher, Program
from harness.site import Site
from harness.znodes import NODES, REQUESTS

POOLS, ROOM, TENANTS, KINDS = 100, 3, 20, 2000
# A request that has waited this long reserves room, which costs the most.
WAITED_SECONDS = 3600
# The log line about each waiting request is written a second after it has begun to wait.
SETTLE_SECONDS = 5
MEASURE_SECONDS = 5


def unrelated_handover(run: Run) -> None:
    title = f"{POOLS} full pools, {KINDS:,} kinds waiting"
    table = "CPU time for an unrelated hand-over"
    narrow = Measure(f"{title}, 20 labels", "ms", table=table, grows_at_most=1 / 15)
    wide = Measure(f"{title}, 200 labels", "ms", table=table)
    if run.released:
        run.record(narrow, "Last release", costs(run, 20, run.released))
    else:
        run.left_out.append("the comparison with the last release, which was not given")
    run.record(narrow, "This build", costs(run, 20, Program.SLIPWAY.cli))
    run.record(wide, "This build", costs(run, 200, Program.SLIPWAY.cli))


def costs(run: Run, label_count: int, binary: Path) -> list[float]:
    labels = [f"label-{number}" for number in range(label_count)]
    with run.site() as site:
        configure(site, labels)
        fill_pools(site, labels[0])
        launcher = site.start(Program.SLIPWAY, binary=binary)
        session = site.launcher_session()
        submit_kinds(site, labels)
        until("the pools to pause", site.is_paused)
        time.sleep(SETTLE_SECONDS)
        samples = [cost_of_one(site, launcher) for _ in range(run.repeats)]
        if site.launcher_session() != session:
            raise RuntimeError("the launcher has lost its session")
        return samples


def cost_of_one(site: Site, launcher: Launcher) -> float:
    """Milliseconds of CPU time, from one request to the next."""
    before, end, count = cpu_seconds(launcher), time.monotonic() + MEASURE_SECONDS, 0
    while time.monotonic() < end:
        id = site.zuul.submit(["metal"]).id
        fulfilled(site.zuul, id)
        site.zuul.release(take(site.zuul, id))
        count += 1
    return (cpu_seconds(launcher) - before) / count * 1000


def configure(site: Site, labels: list[str]) -> None:
    offered = [{"name": label, "type": "namespace"} for label in labels]
    pool = {"max-servers": ROOM, "labels": offered}
    pools = [pool | {"name": f"{site.name}-{number}"} for number in range(POOLS)]
    # Nothing is sent to a host whose key is not checked.
    host = {"name": "127.1.0.1", "labels": "metal", "host-key-checking": False}
    rack: Record = {
        "name": "rack",
        "driver": "static",
        "pools": [{"name": "rack", "nodes": [host]}],
    }
    declared = [{"name": label} for label in (*labels, "metal")]
    site.configure(site.provider([]) | {"pools": pools}, rack, labels=declared)


def fill_pools(site: Site, label: str) -> None:
    """Writes the records of nodes that jobs are using."""
    zookeeper = site.zuul.client.client
    for pool, _ in product(range(POOLS), range(ROOM)):
        node = {
            "state": "in-use",
            "state_time": time.time(),
            "type": [label],
            "provider": site.name,
            "pool": f"{site.name}-{pool}",
            "resources": {"instances": 1},
        }
        path = zookeeper.create(
            f"{NODES}/", json.dumps(node).encode(), sequence=True, makepath=True
        )
        lock = f"{path}/lock/{uuid.uuid4().hex}__lock__0000000000"
        zookeeper.create(lock, ephemeral=True, makepath=True)


def submit_kinds(site: Site, labels: list[str]) -> None:
    """One request of each kind: one to three labels, for each tenant."""
    mixes: list[tuple[str, ...]] = [(label,) for label in labels[:20]]
    for size in 2, 3:
        mixes += islice(combinations_with_replacement(labels[:20], size), 0, 200, 5)
    for batch in batches(list(product(mixes, range(TENANTS)))):
        write = site.zuul.client.client.transaction()
        for mix, tenant in batch:
            request = json.loads(new_request(mix[0], f"tenant-{tenant}"))
            request |= {"node_types": mix, "created_time": time.time() - WAITED_SECONDS}
            write.create(f"{REQUESTS}/200-", json.dumps(request).encode(), sequence=True)
        write.commit()
