"""Asking a launcher's web server."""

import socket
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection

from harness.lab import TIMEOUT_SECONDS, Record, until
from harness.launchers import Program
from harness.site import Site

HOST = "127.0.0.1"


@dataclass(frozen=True)
class Page:
    status: int
    # The names are in lower case.
    headers: dict[str, str]
    body: str


@dataclass(frozen=True)
class Web:
    port: int

    def get(self, path: str, headers: Mapping[str, str] | None = None) -> Page:
        with closing(HTTPConnection(HOST, self.port, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request("GET", path, headers=headers or {})
            reply = connection.getresponse()
            found = {name.lower(): value for name, value in reply.getheaders()}
            return Page(reply.status, found, reply.read().decode())

    def is_ready(self) -> bool:
        with suppress(ConnectionRefusedError):
            return self.get("/ready").status == 200
        return False


@contextmanager
def serving(site: Site, program: Program, provider: Record, **webapp: object) -> Iterator[Web]:
    """Run a launcher on a port that we choose, since Nodepool does not tell which it took."""
    with socket.create_server((HOST, 0)) as probe:
        web = Web(probe.getsockname()[1])
    site.configure(provider, webapp={"listen_address": HOST, "port": web.port, **webapp})
    with site.launcher(program):
        until(f"{program} to be ready", web.is_ready)
        yield web
