"""Listing the nodes of a large site."""

import json
import time
from collections.abc import Callable

from bench.figures import Measure
from bench.run import Run, since
from harness.lab import output, until
from harness.launchers import Program
from harness.site import POD, Site
from harness.web import serving

NODES = 6000
NODES_PER_WRITE = 200
# Both programs keep a page for a second.
CACHE_SECONDS = 1.1


def store_nodes(site: Site) -> None:
    """They belong to a provider that nobody runs, so they stay as they are."""
    zookeeper = site.zuul.client.client
    zookeeper.ensure_path("/nodepool/nodes")
    for first in range(0, NODES, NODES_PER_WRITE):
        batch = zookeeper.transaction()
        for number in range(first, first + NODES_PER_WRITE):
            record = {
                "state": "hold",
                "state_time": time.time(),
                "provider": "elsewhere",
                "pool": "main",
                "type": ["jammy"],
                "launcher": "launcher-1-PoolWorker.elsewhere-main-0123456789abcdef",
                "external_id": f"00000000-0000-4000-8000-{number:012}",
                "public_ipv4": "192.0.2.1",
                "public_ipv6": f"2001:db8::{number:x}",
                "host_keys": ["ssh-rsa " + "A" * 540],
                "resources": {"cores": 8, "ram": 8192, "instances": 1},
            }
            batch.create(f"/nodepool/nodes/{number + 1000:010}", json.dumps(record).encode())
        batch.commit()


def timed(listing: Callable[[], str], count: int) -> list[float]:
    until("all nodes to be listed", lambda: listing().count("00000000-0000-4000-8000-") == NODES)
    samples = []
    for _ in range(count):
        time.sleep(CACHE_SECONDS)
        start = time.perf_counter()
        listing()
        samples.append(since(start))
    return samples


def list_nodes(run: Run, program: Program) -> None:
    with run.site() as site:
        store_nodes(site)
        with serving(site, program, site.provider([POD])) as web:
            as_json = {"Accept": "application/json"}
            listings: dict[str, Callable[[], str]] = {
                "/node-list as text": lambda: web.get("/node-list").body,
                "/node-list as JSON": lambda: web.get("/node-list", as_json).body,
                "list": lambda: output(program.cli, "-c", site.config, "list"),
            }
            for title, listing in listings.items():
                measure = Measure(f"{title}, {NODES:,} nodes", "ms")
                run.record(measure, program, timed(listing, run.repeats))


def large_site(run: Run) -> None:
    for program in run.programs:
        list_nodes(run, program)
