"""From a release in a full pool until the first in line has its node."""

import os
import sys
import time

from bench.figures import FLOOR, Measure
from bench.floor import Floor
from bench.requests import fulfilled, submit_all, take
from bench.run import LABEL, Run, peak_mib, shared_namespace, since
from harness.lab import Lab, until
from harness.launchers import Program
from harness.site import POD, Site

WAITING = 5000
ROOM = 5
# For a launcher to read the queue, or to notice that the last job has taken its node.
SETTLE_SECONDS = 3


def turnovers(site: Site, room: int, waiting: int, count: int) -> list[float]:
    """Milliseconds for each."""
    zuul, leases, samples = site.zuul, [], []
    for id in submit_all(zuul, [(LABEL, "lab")] * room):
        fulfilled(zuul, id)
        leases.append(take(zuul, id))
    queue = submit_all(zuul, [(LABEL, "lab")] * waiting)
    until("the pool to pause", site.is_paused)
    for id in queue[:count]:
        time.sleep(SETTLE_SECONDS)
        start = time.perf_counter()
        zuul.release(leases.pop(0))
        fulfilled(zuul, id)
        samples.append(since(start))
        leases.append(take(zuul, id))
    return samples


def long_queue(run: Run) -> None:
    title = f"Full pool, {WAITING:,} waiting"
    turnover = Measure(f"{title}: release to next fulfilled", "ms", target=100)
    memory = Measure(f"{title}: peak resident memory", "MiB", target=3)
    with run.site() as site:
        site.configure(shared_namespace(site))
        run.record(turnover, FLOOR, replacements(site, run.repeats))
    for program in run.programs:
        with run.site() as site:
            site.configure(shared_namespace(site, {"max-servers": ROOM}))
            launcher = site.start(program)
            run.record(turnover, program, turnovers(site, ROOM, WAITING, run.repeats))
            run.record(memory, program, [peak_mib(launcher)])


def real_kubelet(run: Run) -> None:
    if os.geteuid():
        print("Left out, because a real kubelet needs root", file=sys.stderr)
        return
    measure = Measure("Full pool, real kubelet: release to next fulfilled", "ms", target=12)
    with Lab.of_its_own(zookeeper=[], kubernetes=[]) as lab:
        columns: list[Program | None] = [None, *run.programs]
        for program in columns:
            with run.site(lab) as site:
                site.configure(site.provider([POD], {"max-servers": 1}))
                if program is None:
                    run.record(measure, FLOOR, replacements(site, run.repeats))
                else:
                    site.start(program)
                    run.record(measure, program, turnovers(site, 1, run.repeats, run.repeats))


def replacements(site: Site, count: int) -> list[float]:
    samples = []
    with Floor.on(site) as floor:
        floor.launch()
        for _ in range(count):
            time.sleep(SETTLE_SECONDS)
            samples.append(floor.replace())
    return samples
