"""From a request until it is fulfilled, one at a time."""

import json
import math
import time
from collections.abc import Callable

from bench.figures import FLOOR, Measure
from bench.floor import Floor
from bench.requests import take, timed
from bench.run import Run, nova_provider, shared_namespace
from harness import aws, metastatic
from harness.cloud import Project
from harness.lab import Lab, Record, until
from harness.launchers import Program
from harness.site import POD, Site
from harness.znodes import REQUESTS, is_spare
from zuul_requester import Requester

NODEPOOL_POLL_SECONDS = 1.0
WARM_UP = 3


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
    return {id for id, node in site.nodes().items() if is_spare(node)}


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


def launches(run: Run, measure: Measure, provider: Callable[[Site], Record], count: int) -> None:
    with run.site() as site:
        site.configure(provider(site))
        with Floor.on(site) as floor:
            run.record(measure, FLOOR, paced(count, floor.launch))
    for program in run.programs:
        with run.site() as site:
            site.configure(provider(site))
            run.record(measure, program, one_at_a_time(site, program, count))


def add_tail(run: Run, measure: Measure) -> None:
    """The p99 of the row's own samples."""
    tail = Measure(f"{measure.title}, p99 of {run.tail_samples}", "ms")
    for program in run.programs:
        samples = sorted(run.figures[measure][program])
        run.record(tail, program, [samples[math.ceil(len(samples) * 0.99) - 1]])


def ready(run: Run) -> None:
    measure = Measure("A ready node exists: request to fulfilled", "ms", target=40)
    with run.site() as site, Requester.from_lab(site.dir) as answerer:
        answer_all(answerer)
        run.record(measure, FLOOR, paced(run.tail_samples, lambda: timed(site.zuul)[0]))
    for program in run.programs:
        with run.site() as site:
            site.configure(shared_namespace(site), min_ready=1)
            samples = one_at_a_time(site, program, run.tail_samples, ready=True)
            run.record(measure, program, samples)
    add_tail(run, measure)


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
    measure = Measure("None exists: request to fulfilled", "ms", target=30)
    launches(run, measure, shared_namespace, run.tail_samples)
    add_tail(run, measure)


def kubernetes(run: Run) -> None:
    measure = Measure("None exists, kubernetes driver: request to fulfilled", "ms", target=30)
    launches(run, measure, lambda site: site.provider([POD]), run.samples)


def scoped(run: Run) -> None:
    with run.site() as site:
        site.configure(shared_namespace(site, scoped=True))
        samples = one_at_a_time(site, Program.SLIPWAY, run.samples)
    measure = Measure("None exists, scoped credentials: request to fulfilled", "ms")
    run.record(measure, Program.SLIPWAY, samples)


def ec2(run: Run) -> None:
    measure = Measure("An EC2 instance on moto: request to fulfilled", "ms", target=10)
    with Lab.of_its_own(zookeeper=[], kubernetes=["--no-kubelet"], aws=[]) as lab:
        for program in run.programs:
            with run.site(lab) as site:
                site.configure(aws.provider(site.name, [aws.LABEL | {"name": POD["name"]}]))
                run.record(measure, program, one_at_a_time(site, program, run.repeats))


def slot(run: Run) -> None:
    """The backing node comes with the warm-up, and has a slot for each sample."""
    measure = Measure("A slot on a running backing node: request to fulfilled", "ms", target=10)
    with Lab.of_its_own(zookeeper=[], kubernetes=["--no-kubelet"], aws=[]) as lab:
        for program in run.programs:
            with run.site(lab) as site:
                keys = {"max-parallel-jobs": WARM_UP + run.samples}
                slots = metastatic.provider(POD["name"], "instance", keys)
                site.configure(aws.provider(site.name, [aws.LABEL | {"name": "instance"}]), slots)
                run.record(measure, program, one_at_a_time(site, program, run.samples))


def nova(run: Run) -> None:
    with Lab.of_its_own(zookeeper=[], kubernetes=["--no-kubelet"], openstack=[]) as lab:
        for program in run.programs:
            with run.site(lab) as site:
                Project(site)
                site.configure(nova_provider(site))
                samples = one_at_a_time(site, program, run.repeats)
            run.record(Measure("A Nova server: request to fulfilled", "ms"), program, samples)
