"""A lab's API server, without the cost of starting kubectl for each call."""

import json
import ssl
from collections.abc import Iterator
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from queue import Empty, SimpleQueue

import yaml

from harness.lab import Record, until


class Cluster:
    def __init__(self, lab: Path) -> None:
        self.kubeconfig: Record = yaml.safe_load((lab / "kubeconfig").read_text())
        self._api = self.kubeconfig["clusters"][0]["cluster"]["server"].removeprefix("https://")
        self._admin = self.kubeconfig["users"][0]["user"]["token"]
        self._tls = ssl.create_default_context(cafile=lab / "kubernetes/ca.pem")
        self._idle: SimpleQueue[HTTPSConnection] = SimpleQueue()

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
                connection.request(
                    method, path, json.dumps(body).encode() if body else None, headers
                )
                reply = connection.getresponse()
                answer = reply.status, json.loads(reply.read())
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

    def namespaces(self, prefix: str) -> list[str]:
        _, listing = self.call("GET", "/api/v1/namespaces")
        names = (each["metadata"]["name"] for each in listing["items"])
        return [name for name in names if name.startswith(prefix)]

    def watch(self, path_and_query: str) -> Iterator[Record]:
        """The watch is open when this returns."""
        connection = HTTPSConnection(self._api, context=self._tls)
        headers = {"Authorization": f"Bearer {self._admin}"}
        connection.request("GET", f"{path_and_query}&watch=1&resourceVersion=0", headers=headers)
        return map(json.loads, connection.getresponse())
