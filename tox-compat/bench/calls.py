"""What one request asks of ZooKeeper and of the cluster, counted at their end."""

import re

from bench.figures import Measure
from bench.requests import take, timed
from bench.run import Run, shared_namespace
from harness.lab import server, until
from harness.site import Site


def counts(site: Site) -> tuple[int, int]:
    connections = server("zookeeper", "connections", site.lab.dir)
    received = re.search(rf"recved=(\d+),sent=\d+,sid={site.launcher_session():#x},", connections)
    if not received:
        raise RuntimeError(f"the launcher is not among the connections:\n{connections}")
    calls = (site.lab.dir / "openshift/proxy.log").read_text()
    return int(received[1]), len(calls.splitlines())


def serve(site: Site) -> None:
    site.zuul.release(take(site.zuul, timed(site.zuul)[1]))
    until("the node to go", lambda: not site.nodes())


def per_request(run: Run) -> None:
    """From the request until its node is deleted, with whatever the launcher does meanwhile."""
    titles = "ZooKeeper round trips", "Calls to the cluster"
    for program in run.programs:
        with run.site() as site:
            # Only this launcher goes through the stand-in for OpenShift, which logs each call.
            site.configure(shared_namespace(site) | {"context": "openshift"})
            site.start(program)
            serve(site)
            before = counts(site)
            for _ in range(run.repeats):
                serve(site)
            for title, first, last in zip(titles, before, counts(site), strict=True):
                measure = Measure(f"{title} in one node's life", "")
                run.record(measure, program, [(last - first) / run.repeats])
