"""The same pods made directly, with no launcher and no ZooKeeper."""

import json
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count

from bench.run import LABEL, since
from harness.cluster import Cluster
from harness.lab import TIMEOUT_SECONDS, Record, output
from harness.launchers import Program
from harness.site import Site

# Slipway's default bound on calls in flight.
AT_ONCE = 32
SAMPLE_ID = "0000000000"
POOL = "nodepool_pool_name"
# What has to exist before an object of each kind, besides its namespace, is made just before it.
ENDS_A_CHAIN = {"Secret", "RoleBinding", "Pod"}


class Floor:
    """Sends what `slipway resource-template` shows for the site's file."""

    def __init__(self, site: Site, threads: ThreadPoolExecutor) -> None:
        command = "-c", site.config, "resource-template", LABEL, "--json"
        self._template = output(Program.SLIPWAY.cli, *command)
        self._cluster, self._threads, self._numbers = Cluster(site.lab.dir), threads, count(1)
        self._ready: dict[str, threading.Event] = defaultdict(threading.Event)
        self._gone: dict[str, threading.Event] = defaultdict(threading.Event)
        self._last: Record = {}
        self._closed = threading.Event()
        threading.Thread(target=self._follow, args=[site.name], daemon=True).start()

    @classmethod
    @contextmanager
    def on(cls, site: Site) -> Iterator["Floor"]:
        with ThreadPoolExecutor(AT_ONCE) as threads, closing(cls(site, threads)) as floor:
            yield floor

    def close(self) -> None:
        self._closed.set()

    def launch(self, pods: int = 1) -> float:
        """Milliseconds until all of them are ready."""
        start = time.perf_counter()
        ids = [f"{next(self._numbers):010}" for _ in range(pods)]
        ready = [self._ready[id] for id in ids]
        for sent in [self._threads.submit(self._send, it) for id in ids for it in self._chains(id)]:
            sent.result()
        if not all(event.wait(TIMEOUT_SECONDS) for event in ready):
            raise TimeoutError("a pod did not become ready")
        return since(start)

    def replace(self) -> float:
        """Milliseconds for the last pod to go, and then for a new one to be ready."""
        start = time.perf_counter()
        gone = self._gone[self._last["metadata"]["labels"]["nodepool_node_id"]]
        path = f"{collection(self._last)}/{self._last['metadata']['name']}"
        self._cluster.call("DELETE", path, {"gracePeriodSeconds": 1})
        if not gone.wait(TIMEOUT_SECONDS):
            raise TimeoutError("the pod did not go")
        self.launch()
        return since(start)

    def _chains(self, id: str) -> Iterator[list[Record]]:
        """Make the namespace, if there is one, and give what can then be made side by side."""
        chain = []
        for manifest in json.loads(self._template.replace(SAMPLE_ID, id)):
            chain.append(manifest)
            if manifest["kind"] == "Namespace":
                self._send([chain.pop()])
            elif manifest["kind"] in ENDS_A_CHAIN:
                self._last = manifest
                yield chain
                chain = []

    def _send(self, chain: list[Record]) -> None:
        for manifest in chain:
            status, reply = self._cluster.call("POST", collection(manifest), manifest)
            # The cluster makes the default account too, and may be first.
            if status not in (201, 409):
                raise RuntimeError(reply)

    def _follow(self, pool: str) -> None:
        # The server ends a watch that falls behind. The next begins with all pods as they are.
        while not self._closed.is_set():
            for event in self._cluster.watch(f"/api/v1/pods?labelSelector={POOL}={pool}"):
                if event["type"] != "ERROR":
                    self._note(event["type"], event["object"])

    def _note(self, change: str, pod: Record) -> None:
        id = pod["metadata"]["labels"]["nodepool_node_id"]
        conditions = pod["status"].get("conditions", [])
        if change == "DELETED":
            self._gone[id].set()
        elif any(it["type"] == "Ready" and it["status"] == "True" for it in conditions):
            self._ready[id].set()


def collection(manifest: Record) -> str:
    version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
    within = f"/namespaces/{namespace}" if namespace else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}{within}/{manifest['kind'].lower()}s"
