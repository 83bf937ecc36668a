"""Beside zuul-launcher, Nodepool's successor. Both make a namespace for each pod."""

import time

from bench import bursts, latency
from bench.figures import ZUUL_LAUNCHER, Measure
from bench.run import Run, cpu_seconds, peak_mib, since
from bench.zuul_launcher import ZuulLauncher
from harness.lab import Record, until
from harness.launchers import Program
from harness.site import POD, Site

TABLE = "Beside zuul-launcher"


def provider(site: Site) -> Record:
    return site.provider([POD])


def one_at_a_time(run: Run, *, ready: bool) -> list[float]:
    """zuul-launcher's loop takes a second as Nodepool's does, so the same pauses suit it."""
    known: set[str] = set()

    def sample() -> float:
        milliseconds, id = launcher.timed()
        if (launcher.take(id) in known) != ready:
            raise RuntimeError(f"zuul-launcher did not {'reuse' if ready else 'launch'} a node")
        return milliseconds

    def await_spare() -> None:
        known.update(until("a ready node", launcher.spares) if ready else ())

    with run.site() as site, ZuulLauncher.on(site, min_ready=int(ready)) as launcher:
        return latency.paced(run.samples, sample, await_spare)


def burst(run: Run) -> list[float]:
    """The same figures as `bursts.burst`."""
    with run.site() as site, ZuulLauncher.on(site) as launcher:
        launcher.take(launcher.timed()[1])
        start, cpu = time.perf_counter(), cpu_seconds(launcher)
        for id in launcher.submit_at_once(bursts.REQUESTS):
            launcher.fulfilled(id)
        return [since(start) / 1000, cpu_seconds(launcher) - cpu, peak_mib(launcher)]


def compared(run: Run) -> None:
    with_rival = Program.NODEPOOL in run.programs
    for title, ready in ("A ready pod exists", True), ("None exists", False):
        measure = Measure(f"{title}: request to fulfilled", "ms", target=30, table=TABLE)
        if with_rival:
            run.record(measure, ZUUL_LAUNCHER, one_at_a_time(run, ready=ready))
        with run.site() as site:
            site.configure(provider(site), min_ready=int(ready))
            samples = latency.one_at_a_time(site, Program.SLIPWAY, run.samples, ready=ready)
            run.record(measure, Program.SLIPWAY, samples)

    measures = [
        Measure(f"{bursts.TITLE}: until the last is fulfilled", "s", table=TABLE),
        Measure(f"{bursts.TITLE}: launcher's CPU time", "s", table=TABLE),
        Measure(f"{bursts.TITLE}: peak resident memory", "MiB", table=TABLE),
    ]
    for _ in range(run.repeats):
        columns = {ZUUL_LAUNCHER: burst(run)} if with_rival else {}
        columns[Program.SLIPWAY] = bursts.burst(run, [Program.SLIPWAY], provider)
        for column, figures in columns.items():
            for measure, figure in zip(measures, figures, strict=True):
                run.record(measure, column, [figure])
