"""Zuul's own launcher on a site, and a requester that speaks its protocol."""

import json
import threading
import time
import uuid
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace

import yaml
from zuul.driver.kubernetes.kubernetesmodel import KubernetesProviderNode
from zuul.launcher.client import LauncherClient
from zuul.model import Node, NodeSet, NodesetRequest

from bench.run import LABEL, since
from harness.cluster import Cluster
from harness.lab import TIMEOUT_SECONDS, Record, server, until
from harness.site import IMAGE, Site
from zuul_requester import read_env

REQUESTS = f"{NodesetRequest.ROOT}/{NodesetRequest.REQUESTS_PATH}"
NODES = f"{KubernetesProviderNode.ROOT}/{KubernetesProviderNode.NODES_PATH}"
TENANT = PIPELINE = "lab"
PRIORITY = 200
SUBMITTERS = 16
# zuul-launcher gives its namespaces random names, so this label tells which site they belong to.
SITE_TAG = "lab-site"


def objects(site: Site, min_ready: int) -> list[Record]:
    """One provider with one label, whose nodes are a pod in a namespace of its own."""
    spec = {"containers": [{"name": LABEL, "image": IMAGE, "command": ["sleep", "infinity"]}]}
    pod = {"name": LABEL, "kind": "pod", "spec": spec, "tags": {SITE_TAG: site.name}}
    return [
        {"image": {"name": "stock", "type": "cloud"}},
        {"flavor": {"name": "plain"}},
        {"label": {"name": LABEL, "image": "stock", "flavor": "plain", "min-ready": min_ready}},
        {"section": {"name": "lab", "connection": "cluster", "flavors": ["plain"]}},
        {"provider": {"name": "lab", "section": "lab", "images": ["stock"], "labels": [pod]}},
    ]


def delete_namespaces(site: Site) -> None:
    cluster, path = Cluster(site.lab.dir), "/api/v1/namespaces"

    def names() -> list[str]:
        _, listing = cluster.call("GET", f"{path}?labelSelector={SITE_TAG}={site.name}")
        return [each["metadata"]["name"] for each in listing["items"]]

    for name in names():
        cluster.call("DELETE", f"{path}/{name}")
    until("zuul-launcher's namespaces to go", lambda: not names())


class ZuulLauncher:
    """Its methods do for a `NodesetRequest` what their namesakes in `bench.requests` do."""

    def __init__(self, site: Site) -> None:
        self.pid = int(read_env(site.dir)["ZUUL_LAUNCHER_PID"])
        self._zookeeper = site.zuul.client.client
        self._client = LauncherClient(site.zuul.client, stop_event=None)

    @classmethod
    @contextmanager
    def on(cls, site: Site, min_ready: int = 0) -> Iterator["ZuulLauncher"]:
        file = site.dir / "providers.yaml"
        file.write_text(yaml.safe_dump(objects(site, min_ready)))
        with ExitStack() as stack:
            stack.callback(delete_namespaces, site)
            stack.callback(server, "zuul", "down", site.dir)
            server("zuul", "up-launcher", site.dir, file)
            yield cls(site)

    def timed(self) -> tuple[float, str]:
        start, id = time.perf_counter(), self.submit()
        self.fulfilled(id)
        return since(start), id

    def submit(self) -> str:
        name = uuid.uuid4().hex
        tenant = SimpleNamespace(name=TENANT, layout=SimpleNamespace(slot_labels=set()))
        item = SimpleNamespace(
            event=SimpleNamespace(zuul_event_id=name),
            current_build_set=SimpleNamespace(uuid=name, span_info=None),
            manager=SimpleNamespace(tenant=tenant, pipeline=SimpleNamespace(name=PIPELINE)),
        )
        job = SimpleNamespace(uuid=name, name="lab-job", nodeset=one_node())
        return str(self._client.requestNodeset(item, job, PRIORITY, 0, None, None).uuid)

    def submit_at_once(self, count: int) -> list[str]:
        with ThreadPoolExecutor(SUBMITTERS) as threads:
            return list(threads.map(lambda _: self.submit(), range(count)))

    def fulfilled(self, id: str) -> None:
        changed = threading.Event()
        while True:
            changed.clear()
            data, _ = self._zookeeper.get(f"{REQUESTS}/{id}", watch=lambda _: changed.set())
            if (state := json.loads(zlib.decompress(data))["state"]) == "fulfilled":
                return
            if state == "failed" or not changed.wait(TIMEOUT_SECONDS):
                raise RuntimeError(f"zuul-launcher's request {id} is {state}")

    def take(self, id: str) -> str:
        """Returns the node's id."""
        request, nodeset = self._client.getRequest(id), one_node()
        self._client.acceptNodeset(request, nodeset)
        self._client.useNodeset(nodeset)
        return str(request.nodes[0])

    def spares(self) -> set[str]:
        ids = self._zookeeper.get_children(NODES) if self._zookeeper.exists(NODES) else []
        nodes = map(self._client.getProviderNode, ids)
        return {node.uuid for node in nodes if node.state == "ready" and not node.request_id}


def one_node() -> NodeSet:
    nodeset = NodeSet()
    nodeset.addNode(Node(["node0"], LABEL))
    return nodeset
