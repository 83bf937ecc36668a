"""A backlog for a full pool, whose jobs end during an outage."""

import json
import math
import ssl
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial

import yaml

from bench.figures import HEADINGS, Measure
from bench.requests import fulfilled, submit_all, take
from bench.run import LABEL, Run, nova_provider, shared_namespace, since
from harness.cloud import Project
from harness.cluster import Cluster
from harness.gateway import ALL_CALLS, WRITES, Gateway
from harness.lab import Lab, until
from harness.site import Site
from harness.znodes import REQUESTS

ROOM, WAITING, OUTAGE_SECONDS = 10, 200, 20
REFILL_SECONDS = 60
POOL = {"max-servers": ROOM}
TABLE = f"An outage of {OUTAGE_SECONDS} s, with {WAITING} requests waiting for a pool of {ROOM}"

# The outage lasts while its context is entered.
Outage = Callable[[], AbstractContextManager[None]]


def compared(run: Run) -> None:
    scenarios = {
        "A fail-closed webhook is down": webhook_down,
        "The cluster answers writes with 503": failing_writes,
        "Nova answers all calls with 503": nova_down,
    }
    with Lab.of_its_own(zookeeper=[], kubernetes=["--no-kubelet"], openstack=[]) as lab:
        for title, scenario in scenarios.items():
            losses = Measure(f"{title}: failed", "requests", table=TABLE, at_most=0)
            refill = Measure(f"{title}: its end to a full pool", "s", table=TABLE, at_most=30)
            # The bounds are on the last column.
            for program in reversed(run.programs):
                with run.site(lab) as site, scenario(site) as (outage, variables):
                    site.start(program, None, **variables)
                    failed, seconds = outlast(site, outage)
                run.record(losses, HEADINGS[program], [failed])
                run.record(refill, HEADINGS[program], [seconds])


def outlast(site: Site, outage: Outage) -> tuple[int, float]:
    """The failed requests, and the seconds until the pool is full again or no request is left.

    The seconds are infinite if that takes longer than `REFILL_SECONDS`.
    """
    zuul, leases = site.zuul, []
    for id in submit_all(zuul, [(LABEL, "lab")] * ROOM):
        fulfilled(zuul, id)
        leases.append(take(zuul, id))
    waiting = submit_all(zuul, [(LABEL, "lab")] * WAITING)
    until("the pool to pause", site.is_paused)
    with outage():
        for lease in leases:
            zuul.release(lease)
        time.sleep(OUTAGE_SECONDS)
    end = time.perf_counter()

    while True:
        reads = [zuul.client.client.get_async(f"{REQUESTS}/{id}") for id in waiting]
        states = Counter(json.loads(read.get()[0])["state"] for read in reads)
        failed, seconds = states["failed"], since(end) / 1000
        if states["fulfilled"] >= min(ROOM, WAITING - failed):
            return failed, seconds
        if seconds > REFILL_SECONDS:
            return failed, math.inf
        time.sleep(0.1)


@contextmanager
def webhook_down(site: Site) -> Iterator[tuple[Outage, dict[str, str]]]:
    """Like the other scenarios, it gives the outage and the launcher's environment variables."""
    cluster = Cluster(site.lab.dir)
    hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    hook = {
        "name": "down.example.org",
        "failurePolicy": "Fail",
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": f"https://127.0.0.1:{site.lab.env['ZK_PORT']}"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.name}},
        "rules": [rule | {"operations": ["CREATE"]}],
    }

    @contextmanager
    def outage() -> Iterator[None]:
        # The API server does not trust ZooKeeper's certificate, so each call of the webhook fails.
        cluster.create(hooks, site.name, webhooks=[hook])
        yield
        cluster.call("DELETE", f"{hooks}/{site.name}")

    site.configure(shared_namespace(site, POOL))
    yield outage, {}


@contextmanager
def failing_writes(site: Site) -> Iterator[tuple[Outage, dict[str, str]]]:
    kubeconfig, path = Cluster(site.lab.dir).kubeconfig, site.dir / "kubeconfig"
    cluster = kubeconfig["clusters"][0]
    tls = ssl.create_default_context(cafile=site.lab.dir / "kubernetes/ca.pem")
    with closing(Gateway(cluster["cluster"]["server"], tls)) as gateway:
        cluster["cluster"]["server"] = gateway.url
        path.write_text(yaml.safe_dump(kubeconfig))
        site.configure(shared_namespace(site, POOL))
        yield partial(refusing, gateway, WRITES), {"KUBECONFIG": str(path)}


@contextmanager
def nova_down(site: Site) -> Iterator[tuple[Outage, dict[str, str]]]:
    with closing(Gateway(site.lab.env["OPENSTACK_NOVA_URL"])) as gateway:
        Project(site, compute_endpoint_override=gateway.url)
        site.configure(nova_provider(site, POOL))
        yield partial(refusing, gateway, ALL_CALLS), {}


@contextmanager
def refusing(gateway: Gateway, methods: frozenset[str]) -> Iterator[None]:
    gateway.refused_methods = methods
    yield
    gateway.refused_methods = frozenset()
