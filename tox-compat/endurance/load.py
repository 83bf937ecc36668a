"""Jobs that ask for nodes, use them and give them back, as Zuul does."""

import json
import time
import uuid
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from threading import Event, Lock, Thread

from kazoo.exceptions import ConnectionLoss
from zuul.model import NodeRequest

from endurance.site import UNKNOWN_LABEL, Site
from harness.lab import TIMEOUT_SECONDS, Record, until
from harness.znodes import NODES, REQUESTS


@dataclass(frozen=True)
class Job:
    labels: tuple[str, ...]
    tenant: str = "large"
    priority: int = 200
    seconds: float = 0.1
    # It gives up after `seconds`, unless its request is settled sooner.
    cancels: bool = False


class Load:
    """Runs `width` jobs at a time, until they run out or it is stopped."""

    def __init__(self, site: Site, jobs: Iterable[Job], width: int) -> None:
        self.breaches: list[str] = []
        self.outcomes: Counter[str] = Counter()
        # Of the fulfilled requests, in seconds.
        self.waits: list[float] = []
        self._site, self._zk = site, site.zookeeper
        self._jobs = enumerate(jobs)
        self._running: set[int] = set()
        self._turn, self._stopping = Lock(), Event()
        self._workers = [Thread(target=self._work, daemon=True) for _ in range(width)]
        site.cleanup.callback(self._stopping.set)
        for worker in self._workers:
            worker.start()

    @property
    def ended(self) -> int:
        return len(self.breaches) + sum(list(self.outcomes.values()))

    @property
    def is_over(self) -> bool:
        return not any(worker.is_alive() for worker in self._workers)

    def carries_on(self) -> None:
        """Wait until each running job has ended well, and then each that had begun by then."""
        for _ in range(2):
            self._outlast(set(self._running))

    def finish(self) -> None:
        """Begin no more jobs, and wait for the others."""
        self._stopping.set()
        for worker in self._workers:
            worker.join()

    def _outlast(self, jobs: set[int]) -> None:
        def have_ended() -> bool:
            self._site.check_launchers()
            # A job notes its breach before it ends, so this is asked first.
            are_over = jobs.isdisjoint(self._running)
            if self.breaches:
                raise AssertionError(self.breaches)
            return are_over

        until("the running jobs to end", have_ended)

    def _work(self) -> None:
        number = None
        while True:
            with self._turn:
                self._running.discard(number)
                if self._stopping.is_set() or not (turn := next(self._jobs, None)):
                    return
                number, job = turn
                self._running.add(number)
            try:
                outcome = self._run(job)
            except Exception as error:
                self.breaches.append(f"job {number} for {job.labels}: {error!r}")
            else:
                with self._turn:
                    self.outcomes[outcome] += 1

    def _run(self, job: Job) -> str:
        start = time.monotonic()
        id = self._submit(job)
        request = self._wait(id, start + (job.seconds if job.cancels else TIMEOUT_SECONDS))
        if job.cancels:
            self._delete(id)
            return "cancelled"
        state = "failed" if UNKNOWN_LABEL in job.labels else "fulfilled"
        if request["state"] != state:
            self._delete(id)
            raise AssertionError(f"request {id} is {request['state']}: {request.get('report')}")
        if state == "failed":
            self._delete(id)
        else:
            self.waits.append(time.monotonic() - start)
            self._use(job, id, request["nodes"])
        return state

    def _submit(self, job: Job) -> str:
        name = uuid.uuid4().hex
        request = NodeRequest(
            "lab-zuul", name, job.tenant, "check", name, name, list(job.labels), None, 0, name
        )
        request.created_time = time.time()
        data = json.dumps(request.toDict()).encode()
        while True:
            try:
                path = self._zk.create(f"{REQUESTS}/{job.priority}-", data, sequence=True)
                return str(path.rsplit("/", 1)[1])
            except ConnectionLoss:
                self._zk.retry(self._zk.sync, REQUESTS)
                for id, found in self._site.records(REQUESTS).items():
                    if found["event_id"] == name:
                        return id

    def _wait(self, id: str, deadline: float) -> Record:
        changed = Event()

        def wake(_event: object) -> None:
            changed.set()

        while True:
            changed.clear()
            data, _ = self._zk.retry(self._zk.get, f"{REQUESTS}/{id}", watch=wake)
            request: Record = json.loads(data)
            left = deadline - time.monotonic()
            if request["state"] in ("fulfilled", "failed") or left <= 0:
                return request
            # kazoo loses its watches with its connection.
            changed.wait(min(left, 2))

    def _delete(self, id: str) -> None:
        try:
            self._zk.delete(f"{REQUESTS}/{id}")
        except ConnectionLoss:
            self._zk.retry(self._zk.delete, f"{REQUESTS}/{id}", recursive=True)

    def _use(self, job: Job, request: str, ids: list[str]) -> None:
        locks = [self._zk.Lock(f"{NODES}/{id}/lock") for id in ids]
        for lock in locks:
            lock.acquire(timeout=TIMEOUT_SECONDS)
        try:
            nodes = {id: self._site.record(f"{NODES}/{id}") for id in ids}
            self._delete(request)
            self._set_state(nodes, "in-use")
            time.sleep(job.seconds)
            for label, (id, node) in zip(job.labels, nodes.items(), strict=True):
                self._check_pod(id, node, label)
            self._set_state(nodes, "used")
        finally:
            for lock in locks:
                lock.release()

    def _set_state(self, nodes: dict[str, Record], state: str) -> None:
        for id, node in nodes.items():
            data = json.dumps({**node, "state": state, "state_time": time.time()}).encode()
            self._zk.retry(self._zk.set, f"{NODES}/{id}", data)

    def _check_pod(self, id: str, node: Record, label: str) -> None:
        path = "/api/v1/namespaces/{namespace}/pods/{pod}".format(**node["connection_port"])
        status, pod = self._site.servers.call("GET", path)
        if status != 200 or "deletionTimestamp" in pod["metadata"]:
            raise AssertionError(f"the pod of node {id} was deleted under its job")
        if (pod["metadata"]["name"], pod["status"]["phase"]) != (f"{label}-{id}", "Running"):
            raise AssertionError(f"node {id} is no running pod of label {label}")
