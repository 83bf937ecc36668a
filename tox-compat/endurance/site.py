"""One installation on the servers: a chroot, three pools of pods, an account and launchers."""

import json
import secrets
from collections.abc import Sequence
from contextlib import ExitStack, suppress

import yaml
from kazoo.exceptions import NoNodeError
from zuul.zk.vendor.client import ZuulKazooClient

from endurance.history import committed
from endurance.judge import Judge, Scope
from endurance.servers import HOST, Servers
from harness.lab import TIMEOUT_SECONDS, Record, until
from harness.launchers import Launcher, Program
from harness.znodes import NODES, POOLS, REQUESTS, is_spare

UNKNOWN_LABEL = "unknown"
SESSION_SECONDS = 4
# Naming the node spares the cluster a binding and an event.
POD = {"nodeName": "lab", "containers": [{"name": "main", "image": "none"}]}
# glibc would keep the buffers of a burst's connections resident after they have closed, which no
# sample could tell from a leak. With this it maps each by itself.
PROMPT_FREEING = {"MALLOC_MMAP_THRESHOLD_": "4096"}
RBAC = "rbac.authorization.k8s.io"


class Site:
    """Each pool is a namespace, with a provider of the same name.

    Every launcher runs `shared`, which offers the label `common`. Only Slipway runs `own`, which
    also offers `special`. Every launcher runs `old` too, with the label `legacy`, and there
    Nodepool has the better priority: under load it wins no race. The tenant `small` has a limit.
    """

    def __init__(self, servers: Servers, *, shared: int, own: int, old: int, small: int) -> None:
        self.servers = servers
        self.name = f"site-{secrets.token_hex(4)}"
        pools = [f"{self.name}-{pool}" for pool in ("shared", "own", "old")]
        self.shared, self.own, self.old = pools
        self.limits: dict[Scope, int] = {
            ("pool", self.shared): shared,
            ("pool", self.own): own,
            ("pool", self.old): old,
            ("tenant", "small"): small,
        }
        self.dir = servers.dir / "sites" / self.name
        self.dir.mkdir(parents=True)
        self.cleanup = ExitStack()
        self.launchers: list[Launcher] = []
        self.running: list[Launcher] = []
        self.zookeeper = self._connect()
        self._session = self.zookeeper.client_id[0]
        self._foreign = {pool: self._prepare(pool) for pool in pools}
        self.token_file = self.dir / "token"
        self.issue_token("first")
        user = {"name": "admin", "user": {"tokenFile": str(self.token_file)}}
        (self.dir / "kubeconfig").write_text(json.dumps({**servers.kubeconfig, "users": [user]}))

    def close(self) -> None:
        self.cleanup.close()

    def issue_token(self, account: str) -> None:
        """Put a new account's token in the launchers' file, in one step as a kubelet does."""
        accounts = f"/api/v1/namespaces/{self.own}/serviceaccounts"
        self.servers.create(accounts, account)
        token = self.servers.create(f"{accounts}/{account}/token", account, spec={})
        (new := self.dir / "new-token").write_text(token["status"]["token"])
        new.replace(self.token_file)

    def start(
        self, program: Program = Program.SLIPWAY, ports: Sequence[int] = (), **provider: object
    ) -> Launcher:
        """`ports` stand in for the ensemble's, and `provider` has further keys for each."""
        env = self.servers.env
        providers = [self._provider(self.shared, ["common"]), self._provider(self.old, ["legacy"])]
        if program is Program.SLIPWAY:
            providers.append(self._provider(self.own, ["common", "special"]))
        else:
            providers[-1]["priority"] = 1
        ensemble = [{"host": HOST, "port": port} for port in ports or self.servers.ports]
        # Nodepool takes a chroot from the last entry only.
        ensemble[-1]["chroot"] = f"/{self.name}"
        config = {
            "zookeeper-servers": ensemble,
            "zookeeper-tls": {
                "ca": env["ZK_CA"],
                "cert": env["ZK_ROTATING_CERT"],
                "key": env["ZK_ROTATING_KEY"],
            },
            "zookeeper-timeout": SESSION_SECONDS,
            "webapp": {"listen_address": HOST, "port": 0},
            "tenant-resource-limits": [
                {"tenant-name": "small", "max-servers": self.limits["tenant", "small"]}
            ],
            "labels": [{"name": label} for label in ("common", "special", "legacy")],
            "providers": [each | provider for each in providers],
        }
        file = self.dir / f"{len(self.launchers)}-{program}.yaml"
        file.write_text(yaml.safe_dump(config))
        variables = {"HOME": str(self.dir), "KUBECONFIG": str(self.dir / "kubeconfig")}
        tuning = PROMPT_FREEING if program is Program.SLIPWAY else {}
        launcher = Launcher(program, file, file.with_suffix(".log"), variables | tuning)
        self.cleanup.callback(launcher.kill)
        self.launchers.append(launcher)
        self.running.append(launcher)
        return launcher

    def kill(self, launcher: Launcher) -> None:
        launcher.check_running()
        self.running.remove(launcher)
        launcher.kill()

    def check_launchers(self) -> None:
        for launcher in self.running:
            launcher.check_running()

    def registrations(self) -> set[str]:
        """One for each pool and session."""
        self.check_launchers()
        return set(self.zookeeper.retry(self.zookeeper.get_children, POOLS))

    def record(self, path: str) -> Record:
        return dict(json.loads(self.zookeeper.retry(self.zookeeper.get, path)[0] or "{}"))

    def records(self, folder: str) -> dict[str, Record]:
        found = {}
        for id in self.zookeeper.retry(self.zookeeper.get_children, folder):
            with suppress(NoNodeError):
                found[id] = self.record(f"{folder}/{id}")
        return found

    def disorder(self) -> list[str]:
        """What contradicts the fourth promise, if no job is running."""
        self.check_launchers()
        found = [f"request {id} is left" for id in self.records(REQUESTS)]
        nodes = self.records(NODES)
        spares = {id: node for id, node in nodes.items() if node and is_spare(node)}
        found += [f"node {id} is left {nodes[id].get('state')}" for id in nodes.keys() - spares]
        for pool, foreign in self._foreign.items():
            pods = self.servers.pods(pool)
            if pods.pop(foreign["name"], None) != foreign:
                found.append(f"the foreign pod in {pool} was touched")
            named = {f"{it['type'][0]}-{id}" for id, it in spares.items() if it["pool"] == pool}
            found += [f"pod {name} has no record" for name in pods.keys() - named]
            found += [f"pod {name} is missing" for name in named - pods.keys()]
        return found

    def settle(self) -> list[str]:
        """The disorder that the launchers do not mend."""
        with suppress(TimeoutError):
            until("order", lambda: not self.disorder())
            return []
        return self.disorder()

    def judge(self) -> Judge:
        history = committed(self.servers.dir / "zookeeper")
        return Judge(f"/{self.name}", self._session, self.limits).replay(history)

    def _provider(self, pool: str, labels: list[str]) -> Record:
        offered = [{"name": label, "spec": POD} for label in labels]
        return {
            "name": pool,
            "driver": "openshiftpods",
            "context": "lab",
            "job-credentials": "launcher",
            "pools": [{"name": pool, "max-servers": self.limits["pool", pool], "labels": offered}],
        }

    def _connect(self) -> ZuulKazooClient:
        """The jobs' session outlasts every fault, so each lost job is a launcher's doing."""
        env = self.servers.env
        retry = {"max_tries": -1, "max_delay": 0.3, "ignore_expire": False}
        client = ZuulKazooClient(
            ",".join(f"{HOST}:{port}" for port in self.servers.ports),
            timeout=TIMEOUT_SECONDS,
            connection_retry={**retry, "ignore_expire": True},
            command_retry=retry,
            use_ssl=True,
            verify_certs=False,
            ca=env["ZK_CA"],
            certfile=env["ZK_CERT"],
            keyfile=env["ZK_KEY"],
        )
        client.start(TIMEOUT_SECONDS)
        self.cleanup.callback(client.stop)
        client.chroot = client.create(f"/{self.name}")
        for folder in NODES, REQUESTS, POOLS:
            client.ensure_path(folder)
        return client

    def _prepare(self, pool: str) -> Record:
        """Make a namespace with another site's pod in it, and return that pod's metadata."""
        self.servers.create("/api/v1/namespaces", pool)
        self.servers.create(
            f"/apis/{RBAC}/v1/namespaces/{pool}/rolebindings",
            "launchers",
            roleRef={"kind": "ClusterRole", "name": "admin"},
            subjects=[{"kind": "Group", "name": f"system:serviceaccounts:{self.own}"}],
        )
        home, name = f"/api/v1/namespaces/{pool}", "common-9999999999"
        until("an account", lambda: self._status(f"{home}/serviceaccounts/default") == 200)
        labels = {
            "nodepool_provider_name": "foreign",
            "nodepool_pool_name": pool,
            "nodepool_node_label": "common",
            "nodepool_node_id": "9999999999",
        }
        self.servers.create(
            f"{home}/pods",
            name,
            metadata={"name": name, "labels": labels},
            spec=POD,
        )

        def running() -> Record | None:
            _, pod = self.servers.call("GET", f"{home}/pods/{name}")
            return pod["metadata"] if pod["status"]["phase"] == "Running" else None

        return until("the foreign pod", running)

    def _status(self, path: str) -> int:
        return self.servers.call("GET", path)[0]
