"""A ZooKeeper and a cluster that may be broken, because nobody else uses them."""

import socket
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.cluster import Cluster
from harness.lab import Lab, server

HOST = "127.0.0.1"


class Servers(Cluster):
    def __init__(self, lab: Lab) -> None:
        super().__init__(lab.dir)
        self.dir, self.env = lab.dir, lab.env
        self.ports = [int(port) for port in self.env["ZK_PORTS"].split()]

    @classmethod
    @contextmanager
    def started(cls, *, ensemble: bool) -> Iterator["Servers"]:
        zookeeper = ["--ensemble"] if ensemble else []
        with Lab.of_its_own(zookeeper=zookeeper, kubernetes=["--no-kubelet"]) as lab:
            yield cls(lab)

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
