"""A ZooKeeper and a cluster that may be broken, because nobody else uses them."""

import socket
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException, HTTPSConnection
from json import dumps, loads
from pathlib import Path
from queue import Empty, SimpleQueue

import yaml

from harness.lab import Record, server, until
from zuul_requester import read_env

HOST = "127.0.0.1"


class Servers:
    def __init__(self, directory: Path) -> None:
        self.dir = directory
        self.env = read_env(directory)
        self.ports = [int(port) for port in self.env["ZK_PORTS"].split()]
        self.kubeconfig: Record = yaml.safe_load(Path(self.env["KUBECONFIG"]).read_text())
        self._api = self.kubeconfig["clusters"][0]["cluster"]["server"].removeprefix("https://")
        self._admin = self.kubeconfig["users"][0]["user"]["token"]
        self._tls = ssl.create_default_context(cafile=directory / "kubernetes/ca.pem")
        self._idle: SimpleQueue[HTTPSConnection] = SimpleQueue()

    @classmethod
    @contextmanager
    def started(cls, *, ensemble: bool) -> Iterator["Servers"]:
        with ExitStack() as stack:
            directory = Path(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="slipway-lab."))
            )
            zookeeper = ["--ensemble"] if ensemble else []
            for name, options in ("zookeeper", zookeeper), ("kubernetes", ["--no-kubelet"]):
                stack.callback(server, name, "down", directory)
                server(name, "up", directory, *options)
            yield cls(directory)

    def zookeeper(self, command: str, *numbers: str) -> str:
        return server("zookeeper", command, self.dir, *numbers).strip()

    def restart_api_server(self) -> None:
        server("kubernetes", "restart", self.dir)

    def admits(self, port: int, certificate: Path, key: Path) -> bool:
        """Whether a ZooKeeper server talks to the owner of this certificate."""
        tls = ssl.create_default_context(cafile=self.env["ZK_CA"])
        tls.check_hostname = False
        tls.load_cert_chain(certificate, key)
        with (
            socket.create_connection((HOST, port)) as plain,
            suppress(ssl.SSLError, ConnectionError),
            tls.wrap_socket(plain) as connection,
        ):
            connection.sendall(b"ruok")
            return connection.recv(4) == b"imok"
        return False

    def call(
        self, method: str, path: str, body: Record | None = None, token: str | None = None
    ) -> tuple[int, Record]:
        """Ask the API server, as its admin by default, and wait out a restart."""
        headers = {
            "Authorization": f"Bearer {token or self._admin}",
            "Content-Type": "application/json",
        }

        def attempt() -> tuple[int, Record] | None:
            try:
                connection = self._idle.get_nowait()
            except Empty:
                connection = HTTPSConnection(self._api, context=self._tls, timeout=30)
            try:
                connection.request(method, path, dumps(body) if body else None, headers)
                reply = connection.getresponse()
                answer = reply.status, loads(reply.read())
            except (OSError, HTTPException):
                connection.close()
                return None
            self._idle.put(connection)
            return answer if reply.status < 500 and reply.status != 429 else None

        return until(f"an answer to {method} {path}", attempt)

    def create(self, path: str, name: str, **fields: object) -> Record:
        status, created = self.call("POST", path, {"metadata": {"name": name}, **fields})
        if status != 201:
            raise RuntimeError(f"creating {name} in {path}: {created}")
        return created

    def pods(self, namespace: str) -> dict[str, Record]:
        """The metadata of each pod, by name."""
        _, listing = self.call("GET", f"/api/v1/namespaces/{namespace}/pods")
        return {pod["metadata"]["name"]: pod["metadata"] for pod in listing["items"]}
