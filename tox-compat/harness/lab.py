"""The running lab, and waiting for things to happen in it."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

from zuul_requester import read_env

T = TypeVar("T")
Record = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
# Long enough for Nodepool's slowest duty, which runs once a minute, on a busy machine.
TIMEOUT_SECONDS = 180


def until(what: str, probe: Callable[[], T | None]) -> T:
    """Poll until `probe` returns something true, and return that."""
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {TIMEOUT_SECONDS} s for {what}")
        time.sleep(0.1)
    return result


def output(*command: str | Path) -> str:
    """Run a command that must succeed; a failure carries what it printed."""
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        words = " ".join(map(str, command))
        raise RuntimeError(f"{words} exited with {done.returncode}:\n{done.stdout}")
    return done.stdout


def server(name: str, *arguments: str | Path) -> str:
    """Run a server's script in fixtures/lab."""
    return output(ROOT / "fixtures/lab" / name / "lab", *arguments)


class Lab:
    """The servers in a directory, or else those in $SLIPWAY_LAB."""

    def __init__(self, directory: Path | None = None) -> None:
        if not directory and "SLIPWAY_LAB" not in os.environ:
            raise RuntimeError("SLIPWAY_LAB is not set: use ./dev, or source a lab's env file")
        self.dir = directory or Path(os.environ["SLIPWAY_LAB"])
        self.env = read_env(self.dir)
        self.has_kubelet = self.env["SLIPWAY_LAB_KUBELET"] == "1"

    @classmethod
    @contextmanager
    def of_its_own(cls, **servers: Sequence[str]) -> Iterator["Lab"]:
        """Start the named servers, each with its options, in a new directory."""
        with ExitStack() as stack:
            directory = Path(stack.enter_context(TemporaryDirectory(prefix="slipway-lab.")))
            for name, options in servers.items():
                stack.callback(server, name, "down", directory)
                server(name, "up", directory, *options)
            yield cls(directory)

    def kubectl(self, *arguments: str) -> str:
        return output(
            self.env["KUBECTL"],
            f"--kubeconfig={self.env['KUBECONFIG']}",
            f"--cache-dir={self.dir}/kubernetes/kubectl-cache",
            *arguments,
        )

    def objects(self, *arguments: str) -> list[Record]:
        """What `kubectl get` lists."""
        return list(json.loads(self.kubectl("get", "-o", "json", *arguments))["items"])
