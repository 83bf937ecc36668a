"""From a release in a full pool until the first in line has its node."""

import os
import time
from contextlib import closing
from itertools import product

from bench.figures import FLOOR, Measure
from bench.floor import Floor
from bench.requests import fulfilled, submit_all, take
from bench.run import LABEL, Run, peak_mib, shared_namespace, since
from harness.lab import Lab, until
from harness.site import POD, Site

WAITING = 5000
ROOM = 5
SETTLE_SECONDS = 2
# In a long queue Nodepool looks for room this often, so releases are spread over that time.
NODEPOOL_RETRY_SECONDS = 15
# And for used nodes this often.
NODEPOOL_SWEEP_SECONDS = 5


def turnover(site: Site, room: int, waiting: int, pause: float) -> float:
    """Milliseconds. Once only, since Nodepool then goes on in the middle of the queue."""
    zuul, leases = site.zuul, []
    for id in submit_all(zuul, [(LABEL, "lab")] * room):
        fulfilled(zuul, id)
        leases.append(take(zuul, id))
    first, *_ = submit_all(zuul, [(LABEL, "lab")] * waiting)
    until("the pool to pause", site.is_paused)
    time.sleep(pause)
    start = time.perf_counter()
    zuul.release(leases[0])
    fulfilled(zuul, first)
    return since(start)


def long_queue(run: Run) -> None:
    title = f"Full pool, {WAITING:,} waiting"
    wait = Measure(f"{title}: release to next fulfilled", "ms", target=100)
    memory = Measure(f"{title}: peak resident memory", "MiB", target=3)
    with run.site() as site:
        site.configure(shared_namespace(site))
        run.record(wait, FLOOR, replacements(site, run.repeats))
    for program, repeat in product(run.programs, range(run.repeats)):
        with run.site() as site:
            site.configure(shared_namespace(site, {"max-servers": ROOM}))
            launcher = site.start(program)
            pause = NODEPOOL_RETRY_SECONDS * (repeat + 0.5) / run.repeats
            run.record(wait, program, [turnover(site, ROOM, WAITING, pause)])
            run.record(memory, program, [peak_mib(launcher)])


def real_kubelet(run: Run) -> None:
    if os.geteuid():
        run.left_out.append("the row with a real kubelet, which needs root")
        return
    measure = Measure("Full pool, real kubelet: release to next fulfilled", "ms", target=12)
    with Lab.of_its_own(zookeeper=[], kubernetes=[]) as lab:
        # This cluster takes long to empty, and has no load to speak of meanwhile.
        with closing(Site(lab)) as site:
            site.configure(site.provider([POD]))
            run.record(measure, FLOOR, replacements(site, run.repeats))
        for program, repeat in product(run.programs, range(run.repeats)):
            with closing(Site(lab)) as site:
                site.configure(site.provider([POD], {"max-servers": 1}))
                site.start(program)
                pause = SETTLE_SECONDS + NODEPOOL_SWEEP_SECONDS * repeat / run.repeats
                run.record(measure, program, [turnover(site, 1, 1, pause)])


def replacements(site: Site, count: int) -> list[float]:
    samples = []
    with Floor.on(site) as floor:
        floor.launch()
        for _ in range(count):
            time.sleep(SETTLE_SECONDS)
            samples.append(floor.replace())
    return samples
