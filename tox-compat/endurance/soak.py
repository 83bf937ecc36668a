"""Three Slipways and one Nodepool on one queue, of which all but one are killed now and then."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random
from statistics import median, quantiles

import psutil

from endurance.load import Job, Load
from endurance.site import UNKNOWN_LABEL, Site
from harness.lab import until
from harness.launchers import Program

# There are more jobs than room, so that every limit is pressed against.
LIMITS = {"shared": 75, "own": 20, "old": 10, "small": 8}
WIDTH = 100
# With fewer, there is no steady load to measure.
FEWEST_REQUESTS = 400
LONGEST_JOB_SECONDS = 0.5
REQUESTS_PER_KILL = 120
# Under this load Nodepool takes from 20 s to minutes to start again.
KILLS_PER_NODEPOOL_KILL = 20
SAMPLE_SECONDS = 0.5
# Directories, registrations and a few spare nodes, however many requests there were.
MOST_AT_REST = 100
# Each of three providers keeps as many as it has lately needed at once: 32 calls, and its watches.
MOST_CLUSTER_CONNECTIONS = 3 * (32 + 3)
# The buffers of one of those, for TLS and for HTTP.
MIB_PER_CONNECTION = 0.1
# How many launches the survivor has is chance. In a debug build, each takes up to this.
MIB_PER_LAUNCH = 0.06
# What the allocator's gaps may add to the heap at rest, on top of a tenth.
HEAP_NOISE_MIB = 3


@dataclass
class Gauge:
    """Something that must stay flat."""

    name: str
    # What chance may add to it, on top of a tenth.
    noise: float
    # (time, value)
    samples: list[tuple[float, float]]
    # For a pool, which may fill at any time: it is judged by this instead.
    ceiling: float | None = None

    def levels(self, start: float, end: float) -> tuple[float, float]:
        """The medians of the second and the last quarter. The first is for warming up."""
        step = (end - start) / 4
        early, late = (
            median(value for at, value in self.samples if since <= at <= since + step)
            for since in (start + step, end - step)
        )
        return early, late

    def growth(self, start: float, end: float) -> list[str]:
        early, late = self.levels(start, end)
        grew = late > (self.ceiling or early * 1.1 + self.noise)
        return [f"{self.name} grew from {early:.0f} to {late:.0f}"] if grew else []


@dataclass
class Verdict:
    figures: dict[str, str]
    breaches: list[str]


def jobs(random: Random, count: int, longest: float) -> Iterator[Job]:
    for _ in range(count):
        (label,) = random.choices(["common", "special", "legacy", UNKNOWN_LABEL], [85, 8, 5, 2])
        (size,) = random.choices([1, 2, 3], [92, 6, 2])
        yield Job(
            labels=(label,) * size,
            tenant="small" if random.random() < 0.1 else "large",
            priority=random.choice([100, 200, 200, 300]),
            seconds=random.uniform(0, longest),
            cancels=random.random() < 0.03,
        )


def gives_nodepool_a_turn(site: Site) -> bool:
    """It takes a while to start, and the load is to meet it at work."""
    load = Load(site, [Job(labels=("common",))] * 14, 14)
    until("the first jobs to end", lambda: load.is_over)
    if load.breaches:
        raise AssertionError(load.breaches)
    return site.judge().launches[Program.NODEPOOL] > 0


def cluster_connections(launcher: psutil.Process, site: Site) -> int:
    ports = [it.raddr.port for it in launcher.net_connections() if it.raddr]
    return sum(port not in site.servers.ports for port in ports)


def other_heap(launcher: psutil.Process, site: Site) -> float:
    """In MiB. Neither the connections nor the code, which is paged in as it runs, is a leak."""
    pages = launcher.memory_info()
    heap = float(pages.rss - pages.shared) / 2**20
    return heap - cluster_connections(launcher, site) * MIB_PER_CONNECTION


def soak(site: Site, requests: int, seed: int, longest: float = LONGEST_JOB_SECONDS) -> Verdict:
    """The seed decides the jobs and the kills, but not the timing."""
    random = Random(seed)
    survivor = psutil.Process(site.start().process.pid)
    mortals = [site.start(each) for each in (Program.SLIPWAY, Program.SLIPWAY, Program.NODEPOOL)]
    until("all pools", lambda: len(site.registrations()) == 3 * 3 + 2)
    until("Nodepool to take part", lambda: gives_nodepool_a_turn(site))
    warming_up = site.judge().launches
    first_heap = other_heap(survivor, site)
    most_heap = first_heap * 1.1 + HEAP_NOISE_MIB
    memory = Gauge("Other heap in MiB", 0, [], most_heap + WIDTH * MIB_PER_LAUNCH)
    files = Gauge("Other open files", 2, [])
    connections = Gauge("Connections to the cluster", 0, [], MOST_CLUSTER_CONNECTIONS)
    # While `requests - WIDTH` have not ended, the load is at its full width.
    steady = requests - WIDTH
    kills = sorted(random.sample(range(steady), requests // REQUESTS_PER_KILL))
    # Taken from the end.
    victims = [
        random.randrange(2) if turn % KILLS_PER_NODEPOOL_KILL else 2 for turn in range(len(kills))
    ]
    most_pods = 0

    load = Load(site, jobs(random, requests, longest), WIDTH)
    start = end = time.time()
    while not load.is_over and not load.breaches:
        site.check_launchers()
        while kills and load.ended >= kills[0]:
            victim = victims.pop()
            site.kill(mortals[victim])
            mortals[victim] = site.start(mortals[victim].program)
            del kills[0]
        if load.ended < steady:
            end = time.time()
            pooled = cluster_connections(survivor, site)
            connections.samples.append((end, pooled))
            memory.samples.append((end, other_heap(survivor, site)))
            files.samples.append((end, survivor.num_fds() - pooled))
        # One of them is foreign.
        pods = site.servers.pods(site.own).values()
        most_pods = max(most_pods, sum("deletionTimestamp" not in pod for pod in pods) - 1)
        time.sleep(SAMPLE_SECONDS)
    load.finish()
    seconds = time.time() - start

    disorder = site.settle()
    judge = site.judge()
    breaches = judge.breaches + load.breaches + disorder
    if (last_heap := other_heap(survivor, site)) > most_heap:
        breaches.append(f"the heap at rest grew from {first_heap:.1f} to {last_heap:.1f} MiB")
    if most_pods > LIMITS["own"]:
        breaches.append(f"{most_pods} pods ran in {site.own}")
    if judge.peaks["tenant", "small"] < LIMITS["small"]:
        breaches.append("the tenant's limit was never reached, so it was not tried")
    if len(judge.znodes) > MOST_AT_REST:
        breaches.append(f"{len(judge.znodes)} znodes are left")
    figures = {
        "Requests": f"{load.ended} in {seconds:.0f} s: {_listed(load.outcomes.most_common())}",
        "Launches under load": _listed((judge.launches - warming_up).most_common()),
        "Kills": f"{len(site.launchers) - len(site.running)}",
        "Other heap at rest, in MiB": f"{first_heap:.1f} before, {last_heap:.1f} after",
        "Most nodes at a launch of Slipway's": ", ".join(
            f"{judge.peaks[scope]} of {limit} ({name})"
            for (scope, limit), name in zip(site.limits.items(), LIMITS, strict=True)
        ),
    }
    if not load.breaches:
        cuts = quantiles(load.waits, n=100)
        figures["Wait"] = f"median {cuts[49]:.1f} s, 99% {cuts[98]:.1f} s"
        znodes = Gauge("Znodes", WIDTH, list(judge.znode_counts))
        for gauge in memory, connections, files, znodes:
            figures[gauge.name] = "{:.0f} early, {:.0f} late".format(*gauge.levels(start, end))
            breaches += gauge.growth(start, end)
        figures["Znodes"] += f", {len(judge.znodes)} at rest"
    return Verdict(figures, breaches)


def _listed(counts: Sequence[tuple[str, int]]) -> str:
    return ", ".join(f"{count} {name}" for name, count in counts)
