"""From a request until it is fulfilled, one at a time."""

import json
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from bench.figures import FLOOR, Measure
from bench.floor import Floor
from bench.requests import REQUESTS, take, timed
from bench.run import LABEL, Run, shared_namespace
from harness.cloud import Project
from harness.lab import Lab, Record, until
from harness.launchers import Program
from harness.site import POD, Site
from zuul_requester import Requester

NODEPOOL_POLL_SECONDS = 1.0
WARM_UP = 3
TAIL_SAMPLES = 200
# No divisor of Nodepool's cycle, and slow enough for it to keep up.
TAIL_GAP_SECONDS = 0.13


def paced(
    count: int, sample: Callable[[], float], ready: Callable[[], object] = list
) -> list[float]:
    """Spread the samples evenly over Nodepool's polling cycle, after some to warm up."""
    pauses = [NODEPOOL_POLL_SECONDS * (0.25 + (index + 0.5) / count) for index in range(count)]
    samples = []
    for pause in [0.0] * WARM_UP + pauses:
        ready()
        time.sleep(pause)
        samples.append(sample())
    return samples[WARM_UP:]


def spares(site: Site) -> set[str]:
    nodes = site.nodes().items()
    return {id for id, node in nodes if node["state"] == "ready" and not node["allocated_to"]}


def one_at_a_time(site: Site, program: Program, count: int, *, ready: bool = False) -> list[float]:
    known: set[str] = set()

    def sample() -> float:
        milliseconds, id = timed(site.zuul)
        # Nodes stay in use to the end, since deleting them would load the cluster meanwhile.
        if (take(site.zuul, id).nodes[0].id in known) != ready:
            raise RuntimeError(f"{program} did not {'reuse' if ready else 'launch'} a node")
        return milliseconds

    def await_spare() -> None:
        known.update(until("a ready node", lambda: spares(site)) if ready else ())

    site.start(program)
    return paced(count, sample, await_spare)


def launches(run: Run, measure: Measure, provider: Callable[[Site], Record]) -> None:
    with run.site() as site:
        site.configure(provider(site))
        with Floor.on(site) as floor:
            run.record(measure, FLOOR, paced(run.samples, floor.launch))
    for program in run.programs:
        with run.site() as site:
            site.configure(provider(site))
            run.record(measure, program, one_at_a_time(site, program, run.samples))


def ready(run: Run) -> None:
    measure = Measure("A ready node exists: request to fulfilled", "ms", target=40)
    with run.site() as site, Requester.from_lab(site.dir) as answerer:
        answer_all(answerer)
        run.record(measure, FLOOR, paced(run.samples, lambda: timed(site.zuul)[0]))
    for program in run.programs:
        with run.site() as site:
            site.configure(shared_namespace(site), min_ready=1)
            run.record(measure, program, one_at_a_time(site, program, run.samples, ready=True))


def answer_all(answerer: Requester) -> None:
    """Write `fulfilled` into each new request, with no lock and no node. None can do less."""
    zookeeper, answered = answerer.client.client, set[str]()

    def answer(ids: list[str]) -> None:
        for id in set(ids) - answered:
            request = json.loads(zookeeper.get(f"{REQUESTS}/{id}")[0]) | {"state": "fulfilled"}
            zookeeper.set(f"{REQUESTS}/{id}", json.dumps(request).encode())
            answered.add(id)

    zookeeper.ensure_path(REQUESTS)
    zookeeper.ChildrenWatch(REQUESTS, answer)


def launch(run: Run) -> None:
    launches(run, Measure("None exists: request to fulfilled", "ms", target=30), shared_namespace)


def kubernetes(run: Run) -> None:
    measure = Measure("None exists, kubernetes driver: request to fulfilled", "ms", target=30)
    launches(run, measure, lambda site: site.provider([POD]))


def scoped(run: Run) -> None:
    with run.site() as site:
        site.configure(shared_namespace(site, scoped=True))
        samples = one_at_a_time(site, Program.SLIPWAY, run.samples)
    measure = Measure("None exists, scoped credentials: request to fulfilled", "ms")
    run.record(measure, Program.SLIPWAY, samples)


def steady_stream(site: Site) -> Iterator[float]:
    """Requests come at their own pace, whether or not the last has been answered."""

    def sample() -> float:
        milliseconds, id = timed(site.zuul)
        take(site.zuul, id)
        return milliseconds

    with ThreadPoolExecutor(TAIL_SAMPLES) as threads:
        samples = []
        for _ in range(WARM_UP + TAIL_SAMPLES):
            samples.append(threads.submit(sample))
            time.sleep(TAIL_GAP_SECONDS)
    return (it.result() for it in samples[WARM_UP:])


def tail(run: Run, program: Program, min_ready: int) -> float:
    with run.site() as site:
        site.configure(shared_namespace(site), min_ready=min_ready)
        site.start(program)
        until("the ready nodes", lambda: len(spares(site)) >= min_ready)
        return sorted(steady_stream(site))[math.ceil(TAIL_SAMPLES * 0.99) - 1]


def tails(run: Run) -> None:
    for title, min_ready in ("A ready node exists", WARM_UP + TAIL_SAMPLES), ("None exists", 0):
        for program in run.programs:
            measure = Measure(f"{title}: p99 of {TAIL_SAMPLES} requests", "ms")
            run.record(measure, program, [tail(run, program, min_ready)])


def nova(run: Run) -> None:
    label = {"name": LABEL, "cloud-image": "stock", "flavor-name": "lab.small"}
    pool = {"name": "main", "host-key-checking": False, "auto-floating-ip": False}
    with Lab.of_its_own(zookeeper=[], kubernetes=["--no-kubelet"], openstack=[]) as lab:
        for program in run.programs:
            with run.site(lab) as site:
                Project(site)
                provider = {
                    "name": site.name,
                    "cloud": "lab-private",
                    "cloud-images": [{"name": "stock", "image-name": "lab-image"}],
                    "pools": [pool | {"labels": [label]}],
                }
                site.configure(provider)
                samples = one_at_a_time(site, program, run.repeats)
            run.record(Measure("A Nova server: request to fulfilled", "ms"), program, samples)
