"""Many requests at once."""

import time
from collections.abc import Callable
from functools import partial

from bench.figures import FLOOR, Measure
from bench.floor import Floor
from bench.requests import fulfilled, submit_at_once, take, timed
from bench.run import Run, cpu_seconds, peak_mib, shared_namespace, since
from harness.lab import Record
from harness.launchers import Program
from harness.site import Site

REQUESTS = 300
TITLE = f"{REQUESTS} requests at once"


def burst(
    run: Run, programs: list[Program], provider: Callable[[Site], Record] = shared_namespace
) -> list[float]:
    """Seconds until the last is fulfilled, all launchers' CPU seconds, and the most MiB of any."""
    with run.site() as site:
        site.configure(provider(site))
        launchers = [site.start(program) for program in programs]
        for _ in launchers:
            take(site.zuul, timed(site.zuul)[1])
        start, cpu = time.perf_counter(), cpu_seconds(*launchers)
        for id in submit_at_once(site.zuul, REQUESTS):
            fulfilled(site.zuul, id)
        return [since(start) / 1000, cpu_seconds(*launchers) - cpu, max(map(peak_mib, launchers))]


def warm_up(run: Run) -> None:
    """Java compiles ZooKeeper as it runs, which would take a core from whoever came first."""
    for _ in range(3):
        burst(run, [Program.SLIPWAY])


def compared(run: Run) -> None:
    measures = [
        Measure(f"{TITLE}: until the last is fulfilled", "s", target=5),
        Measure(f"{TITLE}: launcher's CPU time", "s", target=10),
        Measure(f"{TITLE}: peak resident memory", "MiB", target=4),
    ]
    for _ in range(run.repeats):
        with run.site() as site:
            site.configure(shared_namespace(site))
            with Floor.on(site) as floor:
                floor.launch()
                run.record(measures[0], FLOOR, [floor.launch(REQUESTS) / 1000])
        for program in run.programs:
            for measure, figure in zip(measures, burst(run, [program]), strict=True):
                run.record(measure, program, [figure])


def fleet(run: Run) -> None:
    """The pool has a limit, so that the launchers have to agree on each launch."""
    titles = {
        "Until the last is fulfilled": "s",
        "CPU time of all": "s",
        "Peak memory of one": "MiB",
    }
    measures = [Measure(*each, table=f"Launchers that share {TITLE}") for each in titles.items()]
    limited = partial(shared_namespace, pool={"max-servers": 2 * REQUESTS})
    for count in [1, 2, 3] * run.repeats:
        figures = burst(run, [Program.SLIPWAY] * count, limited)
        for measure, figure in zip(measures, figures, strict=True):
            run.record(measure, str(count), [figure])
