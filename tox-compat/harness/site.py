"""A Zuul installation's share of the lab, which no other test can see."""

import json
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import yaml

from harness import aws
from harness.lab import Lab, Record, server, until
from harness.launchers import Launcher, Program
from harness.znodes import POOLS
from zuul_requester import Lease, Requester

IMAGE = "localhost/busybox:lab"
POD: Record = {"name": "pod", "type": "pod", "image": IMAGE}
NAMESPACE: Record = {"name": "namespace", "type": "namespace"}


class Site:
    """A ZooKeeper chroot, a name for its provider and pool, and Zuul's client on it."""

    def __init__(self, lab: Lab) -> None:
        self.lab = lab
        # Namespaces are named after the pool and swept by provider, across all chroots.
        self.name = f"site-{secrets.token_hex(4)}"
        self.dir = lab.dir / "sites" / self.name
        self.config = self.dir / "nodepool.yaml"
        self.launchers: list[Launcher] = []
        self._pool_count = 0
        self._cleanup = ExitStack()

        self.dir.mkdir(parents=True)
        lab_env = (lab.dir / "env").read_text()
        (self.dir / "env").write_text(f"{lab_env}export ZK_CHROOT=/{self.name}\n")
        with Requester.from_lab(lab.dir) as root:
            root.client.client.create(f"/{self.name}")
        self.zuul = self._cleanup.enter_context(Requester.from_lab(self.dir))
        self._cleanup.callback(self._delete_namespaces)

    def close(self) -> None:
        self._cleanup.close()

    def provider(
        self, labels: Sequence[Record], pool: Record | None = None, driver: str = "kubernetes"
    ) -> Record:
        """A provider with one pool, which has the further keys `pool`."""
        return {
            "name": self.name,
            "driver": driver,
            "context": "openshift" if driver == "openshift" else "lab",
            "pools": [{"name": self.name, "labels": list(labels), **(pool or {})}],
        }

    def configure(self, *providers: Record, min_ready: int = 0, **sections: object) -> None:
        """Write the file that launchers start on, declaring every label that is offered."""
        env = self.lab.env
        pools = [pool for provider in providers for pool in provider["pools"]]
        self._pool_count = len(pools)
        labels = sorted({label["name"] for pool in pools for label in pool.get("labels", [])})
        config = {
            "zookeeper-servers": [
                {"host": env["ZK_HOST"], "port": int(env["ZK_PORT"]), "chroot": f"/{self.name}"}
            ],
            "zookeeper-tls": {"ca": env["ZK_CA"], "cert": env["ZK_CERT"], "key": env["ZK_KEY"]},
            "webapp": {"listen_address": "127.0.0.1", "port": 0},
            "labels": [{"name": name, "min-ready": min_ready} for name in labels],
            "providers": list(providers),
            **sections,
        }
        self.config.write_text(yaml.safe_dump(config))

    def start(self, program: Program, /, binary: Path | None = None, **variables: str) -> Launcher:
        """Start a launcher with further environment variables, and wait for its pools."""
        others = self._pools()
        log = self.dir / f"{len(self.launchers)}-{program}.log"
        kubeconfigs = ":".join(it for name, it in self.lab.env.items() if "KUBECONFIG" in name)
        env = {"HOME": str(self.dir), "KUBECONFIG": kubeconfigs}
        env |= aws.variables(self.lab) | variables
        launcher = Launcher(program, self.config, log, env, binary)
        self.launchers.append(launcher)
        self._cleanup.callback(launcher.kill)

        def registered() -> bool:
            launcher.check_running()
            return len(self._pools() - others) == self._pool_count

        until(f"{program} to register", registered)
        return launcher

    @contextmanager
    def launcher(self, program: Program, **variables: str) -> Iterator[Launcher]:
        """Run a launcher: its pools are registered on entry, and gone on exit."""
        others = self._pools()
        launcher = self.start(program, None, **variables)
        try:
            yield launcher
            launcher.check_running()
            launcher.stop()
        finally:
            launcher.kill()
        until(f"{program} to unregister", lambda: self._pools() <= others)

    def start_zuul(self) -> None:
        """Start a scheduler and an executor, for `run_job`."""
        self._cleanup.callback(server, "zuul", "down", self.dir)
        server("zuul", "up", self.dir)

    def run_job(self, label: str, playbook: Path | None = None) -> str:
        """Return the log of a job, which must succeed."""
        return server("zuul", "run-job", self.dir, label, *([playbook] if playbook else []))

    def take(self, label: str) -> Lease:
        """Request one node and set it in-use."""
        lease = self.zuul.accept(self.zuul.wait(self.zuul.submit([label])))
        self.zuul.use(lease)
        return lease

    def nodes(self) -> dict[str, Record]:
        """The node records, by id."""
        records = ((id, self.zuul.node_record(id)) for id in self.zuul.zk.getNodes(cached=False))
        return {id: record for id, record in records if record}

    def namespaces(self) -> dict[str, str]:
        """The phase of each namespace of this site's nodes, by name. Projects have no labels."""
        found = self.lab.objects("namespaces")
        phases = {each["metadata"]["name"]: each["status"]["phase"] for each in found}
        return {name: phase for name, phase in phases.items() if name.startswith(f"{self.name}-")}

    def await_empty(self) -> None:
        """Wait until no node record and no namespace is left."""
        until("the node records to go", lambda: not self.nodes())
        until("the namespaces to go", lambda: not self.namespaces())

    def is_paused(self) -> bool:
        return any(json.loads(data)["paused"] for data, _ in self._registrations())

    def launcher_session(self) -> int:
        """The ZooKeeper session of the one launcher that runs."""
        (session,) = {stat.ephemeralOwner for _, stat in self._registrations()}
        return int(session)

    def _registrations(self) -> list[tuple[bytes, Any]]:
        zookeeper = self.zuul.client.client
        return [zookeeper.get(f"{POOLS}/{name}") for name in zookeeper.get_children(POOLS)]

    def _delete_namespaces(self) -> None:
        """The one named after the site is that of an `openshiftpods` pool."""
        names = self.name, *self.namespaces()
        self.lab.kubectl("delete", "namespaces", "--wait=false", "--ignore-not-found", *names)

    def _pools(self) -> set[str]:
        return {pool.id for pool in self.zuul.zk.getRegisteredLaunchers()}
