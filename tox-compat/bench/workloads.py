"""What is measured. A workload gets a site of its own and returns its samples."""

import json
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from bench.listings import list_nodes
from harness.lab import PATIENCE_SECONDS, until
from harness.launchers import Program
from harness.site import POD, Site
from zuul_requester import Lease, Requester

NODEPOOL_POLL_SECONDS = 1.0


@dataclass(frozen=True)
class Measure:
    """One row of the results. Less is better."""

    title: str
    unit: str
    target_ratio: int


Samples = dict[Measure, list[float]]
Workload = Callable[[Site, Program, int], Samples]


def timed_request(zuul: Requester, label: str) -> tuple[float, Lease]:
    """Milliseconds from submitting a request until a watch shows it fulfilled, and its node."""
    changed = threading.Event()
    start = time.perf_counter()
    request = zuul.submit([label])
    while True:
        changed.clear()
        path = f"{zuul.zk.REQUEST_ROOT}/{request.id}"
        data, _ = zuul.client.client.get(path, watch=lambda _: changed.set())
        elapsed = time.perf_counter() - start
        if json.loads(data)["state"] in ("fulfilled", "failed"):
            break
        if not changed.wait(PATIENCE_SECONDS):
            raise TimeoutError(f"request {request.id} was not answered")
    lease = zuul.accept(request)
    zuul.use(lease)
    return elapsed * 1000, lease


def pauses(count: int) -> Iterator[float]:
    """Waits that spread requests evenly over Nodepool's polling cycle, after one to warm up."""
    yield 0
    for index in range(count):
        yield NODEPOOL_POLL_SECONDS * (0.25 + (index + 0.5) / count)


def one_at_a_time(site: Site, program: Program, count: int, *, ready: bool) -> list[float]:
    def spare_nodes() -> set[str]:
        nodes = site.nodes().items()
        return {id for id, node in nodes if node["state"] == "ready" and not node["allocated_to"]}

    site.configure(site.provider([POD]), min_ready=int(ready))
    samples = []
    # Nodes stay in use to the end: deleting a namespace would load the cluster meanwhile.
    leases = []
    with site.launcher(program):
        for pause in pauses(count):
            spare = until("a ready node", spare_nodes) if ready else set()
            time.sleep(pause)
            milliseconds, lease = timed_request(site.zuul, POD["name"])
            if ready and lease.nodes[0].id not in spare:
                raise RuntimeError(f"{program} launched a node although {spare} was ready")
            samples.append(milliseconds)
            leases.append(lease)
    return samples[1:]


def with_ready_node(site: Site, program: Program, count: int) -> Samples:
    measure = Measure("Request to fulfilled, a ready node exists", "ms", target_ratio=15)
    return {measure: one_at_a_time(site, program, count, ready=True)}


def without_ready_node(site: Site, program: Program, count: int) -> Samples:
    measure = Measure("Request to fulfilled, none exists", "ms", target_ratio=15)
    return {measure: one_at_a_time(site, program, count, ready=False)}


def listings(site: Site, program: Program, count: int) -> Samples:
    times = list_nodes(site, program, count)
    return {Measure(title, "ms", target_ratio=1): samples for title, samples in times.items()}


WORKLOADS: dict[str, Workload] = {
    "ready": with_ready_node,
    "launch": without_ready_node,
    "listings": listings,
}
