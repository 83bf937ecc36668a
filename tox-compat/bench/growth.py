"""A large site of static slots, and one ten times as large."""

import json
import time
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle, islice

from bench.figures import Measure
from bench.requests import batches, fulfilled, submit_all, take
from bench.run import Run, cpu_seconds, peak_mib, since
from harness.lab import server, until
from harness.launchers import Program
from harness.site import Site
from harness.znodes import NODES, REQUESTS
from zuul_requester import Requester

POOLS, TENANTS, SLOTS_PER_HOST, WAITING_PER_NODE = 20, 50, 10, 5
# The end of a session deletes all of its locks in one transaction, which has to fit in a packet.
LOCKS_PER_SESSION = 2000
SERVED = 70
# The launcher's slowest routine duty, but for reading everything again, comes once a minute.
IDLE_SECONDS = 60
REREAD_SECONDS_PER_RECORD = 0.01

growth = partial(Measure, table="Growth")
START = growth("Start to first fulfilled", "ms", at_most=30_000, grows_at_most=10)
LATENCY = growth("Release to next fulfilled", "ms", grows_at_most=2)
COST = growth("CPU time for each", "ms", grows_at_most=2)
RECONNECT = growth("ZooKeeper's restart to next fulfilled, on the same session", "ms")
IDLE = growth("Idle, of one core", "%", at_most=1)
MEMORY = growth("Peak resident memory", "MiB", at_most=300, grows_at_most=10)


class FullSite:
    """Each pool has a label of its own. Every slot is in use, and every tenant waits for each."""

    def __init__(self, site: Site, nodes: int, sessions: ExitStack) -> None:
        self._site, self._zuul = site, site.zuul
        self._configure(nodes)
        self.launcher = site.start(Program.SLIPWAY)
        zookeeper = site.zuul.client.client
        until("the slots", lambda: zookeeper.exists(NODES).numChildren == nodes)
        wants = [
            (f"label-{pool}", f"tenant-{it}") for it in range(TENANTS) for pool in range(POOLS)
        ]
        self._in_use: deque[tuple[Requester, str]] = deque()
        first = submit_all(site.zuul, islice(cycle(wants), nodes))
        for start in range(0, nodes, LOCKS_PER_SESSION):
            executor = sessions.enter_context(Requester.from_lab(site.dir))
            self._take_all(executor, first[start : start + LOCKS_PER_SESSION])
        self._queue = deque(submit_all(site.zuul, islice(cycle(wants), nodes * WAITING_PER_NODE)))

    def release(self) -> None:
        """Nodes go back in the order of their labels, so each suits the first in line."""
        executor, lock = self._in_use.popleft()
        path, zookeeper = lock.split("/lock/")[0], executor.client.client
        node = json.loads(zookeeper.retry(zookeeper.get, path)[0])
        zookeeper.set(path, json.dumps(node | {"state": "used"}).encode())
        zookeeper.delete(lock)

    def await_next(self, start: float) -> float:
        id = self._queue.popleft()
        fulfilled(self._zuul, id)
        milliseconds = since(start)
        take(self._zuul, id)
        return milliseconds

    def serve_one(self) -> float:
        start = time.perf_counter()
        self.release()
        return self.await_next(start)

    def restart(self) -> float:
        """Milliseconds from starting the launcher until it has served a request."""
        self.launcher.stop()
        self.release()
        with ThreadPoolExecutor() as threads:
            served = threads.submit(self.await_next, time.perf_counter())
            self.launcher = self._site.start(Program.SLIPWAY)
        return served.result()

    def reconnect(self) -> float:
        """Milliseconds from ZooKeeper's return until a request is served, on the same session."""
        session = self._site.launcher_session()
        server("zookeeper", "stop", self._site.lab.dir)
        server("zookeeper", "start", self._site.lab.dir)
        start = time.perf_counter()
        clients = {self._zuul, *(executor for executor, _ in self._in_use)}
        until("Zuul to reconnect", lambda: all(it.client.client.connected for it in clients))
        self.release()
        milliseconds = self.await_next(start)
        if self._site.launcher_session() != session:
            raise RuntimeError("the launcher has lost its session")
        return milliseconds

    def _configure(self, nodes: int) -> None:
        def pool(number: int) -> dict[str, object]:
            # Nothing is sent to a host whose key is not checked.
            host = {"labels": f"label-{number}", "host-key-checking": False}
            names = (f"127.1.{number}.{it + 1}" for it in range(nodes // POOLS // SLOTS_PER_HOST))
            hosts = [host | {"name": name, "max-parallel-jobs": SLOTS_PER_HOST} for name in names]
            return {"name": f"pool-{number}", "nodes": hosts}

        limits = [{"tenant-name": f"tenant-{it}", "max-servers": nodes} for it in range(TENANTS)]
        self._site.configure(
            {"name": "rack", "driver": "static", "pools": [pool(it) for it in range(POOLS)]},
            min_ready=0,
            labels=[{"name": f"label-{number}"} for number in range(POOLS)],
            **{"tenant-resource-limits": limits},
        )

    def _take_all(self, executor: Requester, requests: list[str]) -> None:
        zookeeper = executor.client.client
        for batch in batches(requests):
            paths = [f"{NODES}/{fulfilled(executor, id)['nodes'][0]}" for id in batch]
            reads = [zookeeper.get_async(path) for path in paths]
            write = zookeeper.transaction()
            for id, path, read in zip(batch, paths, reads, strict=True):
                lock = f"{path}/lock/{uuid.uuid4().hex}__lock__0000000000"
                write.create(lock, ephemeral=True)
                node = json.loads(read.get()[0]) | {"state": "in-use"}
                write.set_data(path, json.dumps(node).encode())
                write.delete(f"{REQUESTS}/{id}")
                self._in_use.append((executor, lock))
            if faults := [it for it in write.commit() if isinstance(it, Exception)]:
                raise RuntimeError(faults)


def measure_size(run: Run, nodes: int) -> None:
    def record(measure: Measure, *samples: float) -> None:
        run.record(measure, f"{nodes:,} nodes, {nodes * WAITING_PER_NODE:,} waiting", samples)

    with run.site() as site, ExitStack() as sessions:
        full = FullSite(site, nodes, sessions)
        full.serve_one()
        filling = peak_mib(full.launcher)
        record(START, *(full.restart() for _ in range(run.repeats)))
        busy = cpu_seconds(full.launcher)
        for _ in range(run.repeats):
            record(LATENCY, *(full.serve_one() for _ in range(SERVED)))
            before, busy = busy, cpu_seconds(full.launcher)
            record(COST, (busy - before) / SERVED * 1000)
        time.sleep(IDLE_SECONDS)
        idle = cpu_seconds(full.launcher)
        record(RECONNECT, *(full.reconnect() for _ in range(run.repeats)))
        reading = (cpu_seconds(full.launcher) - idle) / run.repeats
        period = max(IDLE_SECONDS, nodes * (1 + WAITING_PER_NODE) * REREAD_SECONDS_PER_RECORD)
        # The routine reading of everything costs no more than that after a reconnect.
        unseen = reading / period if period > IDLE_SECONDS else 0
        record(IDLE, ((idle - busy) / IDLE_SECONDS + unseen) * 100)
        record(MEMORY, max(filling, peak_mib(full.launcher)))
        full.launcher.stop()


def tenfold(run: Run) -> None:
    for nodes in 1000, 10_000:
        measure_size(run, nodes)
