"""What all workloads share."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

import psutil

from bench.figures import Figures, Measure
from harness.cluster import Cluster
from harness.lab import Lab, Record, until
from harness.launchers import Program
from harness.site import IMAGE, POD, Site

LABEL = POD["name"]


class Running(Protocol):
    @property
    def pid(self) -> int: ...


@dataclass
class Run:
    lab: Lab
    programs: list[Program]
    samples: int
    tail_samples: int
    repeats: int
    released: Path | None = None
    left_out: list[str] = field(default_factory=list)
    figures: Figures = field(default_factory=lambda: defaultdict(lambda: defaultdict(list)))

    def record(self, measure: Measure, column: str, samples: Iterable[float]) -> None:
        self.figures[measure][column].extend(samples)

    @contextmanager
    def site(self, lab: Lab | None = None) -> Iterator[Site]:
        """A new one, which leaves the cluster idle for the next."""
        with closing(Site(lab or self.lab)) as site:
            yield site
        cluster = Cluster(site.lab.dir)
        until("the namespaces to go", lambda: not cluster.namespaces(site.name))


def shared_namespace(site: Site, pool: Record | None = None, scoped: bool = False) -> Record:
    """An `openshiftpods` provider. Unless `scoped`, both launchers make the same calls for it."""
    cluster = Cluster(site.lab.dir)
    cluster.create("/api/v1/namespaces", site.name)
    account = f"/api/v1/namespaces/{site.name}/serviceaccounts/default"
    until("the default account", lambda: cluster.call("GET", account)[0] == 200)
    provider = site.provider([{"name": LABEL, "image": IMAGE}], pool, "openshiftpods")
    return provider | {"job-credentials": "scoped" if scoped else "launcher"}


def nova_provider(site: Site, pool: Record | None = None) -> Record:
    """An `openstack` provider in the site's `Project`."""
    label = {"name": LABEL, "cloud-image": "stock", "flavor-name": "lab.small"}
    main = {"name": "main", "host-key-checking": False, "auto-floating-ip": False}
    return {
        "name": site.name,
        "cloud": "lab-private",
        "cloud-images": [{"name": "stock", "image-name": "lab-image"}],
        "pools": [main | {"labels": [label]} | (pool or {})],
    }


def since(start: float) -> float:
    """Milliseconds."""
    return (time.perf_counter() - start) * 1000


def cpu_seconds(*launchers: Running) -> float:
    return float(sum(sum(psutil.Process(it.pid).cpu_times()[:2]) for it in launchers))


def peak_mib(launcher: Running) -> float:
    status = Path(f"/proc/{launcher.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 1024
