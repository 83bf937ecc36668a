"""Either launcher as a process. Both take the same flags and the same file."""

import functools
import os
import signal
import subprocess
from collections.abc import Mapping
from enum import StrEnum
from pathlib import Path

from harness.lab import ROOT, server

STOP_SECONDS = 30


class Program(StrEnum):
    SLIPWAY = "slipway"
    NODEPOOL = "nodepool"

    @property
    def cli(self) -> Path:
        """The program with `list`, `config-validate` and so on."""
        if self is Program.SLIPWAY:
            return Path(os.environ.get("SLIPWAY", ROOT / "target/debug/slipway"))
        return _nodepool_bin() / "nodepool"

    @property
    def daemon(self) -> list[str | Path]:
        if self is Program.SLIPWAY:
            return [self.cli, "launcher"]
        return [_nodepool_bin() / "nodepool-launcher"]

    @property
    def stop_signal(self) -> signal.Signals:
        # On SIGTERM Nodepool leaves its pools registered until its session expires.
        return signal.SIGTERM if self is Program.SLIPWAY else signal.SIGINT


@functools.cache
def _nodepool_bin() -> Path:
    return Path(server("nodepool", "install").strip())


class Launcher:
    def __init__(
        self,
        program: Program,
        config: Path,
        log: Path,
        env: Mapping[str, str],
        binary: Path | None = None,
    ) -> None:
        """`binary` is another build of Slipway than the one under test."""
        daemon = [binary, "launcher"] if binary else program.daemon
        self.program = program
        self.log = log
        with log.open("w") as sink:
            # Only `env`: the user's own clusters, clouds and statsd stay out of reach.
            self.process = subprocess.Popen(
                [*daemon, "-f", "-c", config],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=sink,
                stderr=subprocess.STDOUT,
            )
        self.pid = self.process.pid

    def check_running(self) -> None:
        if (status := self.process.poll()) is not None:
            raise RuntimeError(f"{self.program} exited with {status}:\n{self.log.read_text()}")

    def stop(self) -> None:
        """Stop it as an admin would. Slipway must then exit by itself, with status 0."""
        self.process.send_signal(self.program.stop_signal)
        try:
            self.process.wait(STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self.kill()
        if self.program is Program.SLIPWAY and self.process.returncode:
            raise RuntimeError(f"slipway ended with status {self.process.returncode}")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
