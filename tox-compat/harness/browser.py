"""Headless Chromium, driven through its DevTools pipe."""

import json
import socket
import subprocess
from pathlib import Path
from typing import Any

from harness.lab import ROOT, TIMEOUT_SECONDS, Record, server, until

# Chromium reads commands from descriptor 3 and answers on 4.
WITH_PIPE = 'exec "$@" --remote-debugging-pipe 3<&0 4<&0 </dev/null'


class Browser:
    """One tab. `complaints` has its uncaught exceptions and what its security policy blocked."""

    def __init__(self, directory: Path) -> None:
        server("chromium", "install")
        self.complaints: list[Record] = []
        self._pipe, theirs = socket.socketpair()
        self._pipe.settimeout(TIMEOUT_SECONDS)
        self._unread = b""
        self._last_id = 0
        self._session: Record = {}
        with theirs:
            script = ROOT / "fixtures/lab/chromium/lab"
            command = ["sh", "-c", WITH_PIPE, "sh", str(script), "run", str(directory)]
            self._process = subprocess.Popen(command, stdin=theirs.fileno())
        tab = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **tab)
        self.call("Runtime.enable")
        self.call("Log.enable")

    def close(self) -> None:
        self._pipe.close()  # Which ends it.
        self._process.wait(TIMEOUT_SECONDS)

    def call(self, method: str, **params: object) -> Record:
        self._last_id += 1
        command = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._pipe.sendall(json.dumps(command).encode() + b"\0")
        while (message := self._receive()).get("id") != self._last_id:
            source = message.get("params", {}).get("entry", {}).get("source")
            if source == "security" or message.get("method") == "Runtime.exceptionThrown":
                self.complaints.append(message)
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return dict(message["result"])

    def evaluate(self, expression: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        if "exceptionDetails" in answer:
            raise RuntimeError(f"{expression}: {answer['result']}")
        return answer["result"].get("value")

    def text(self, selector: str) -> str:
        """What a reader sees of an element."""
        element = f"document.querySelector({json.dumps(selector)})"
        return str(self.evaluate(f"{element}?.checkVisibility() ? {element}.innerText : ''"))

    def click(self, selector: str) -> None:
        """Focus it first, as a pointer or a keyboard would."""
        self.evaluate(
            f"it = document.querySelector({json.dumps(selector)}); it.focus(); it.click()"
        )

    def type(self, selector: str, text: str) -> None:
        """Replace what an input has."""
        self.evaluate(
            f"it = document.querySelector({json.dumps(selector)}); it.focus(); it.select()"
        )
        self.call("Input.insertText", text=text)

    def resize(self, width: int, height: int) -> None:
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 700}
        self.call("Emulation.setDeviceMetricsOverride", **size)

    def await_text(self, selector: str, words: str) -> None:
        try:
            until(f"{words!r} in {selector}", lambda: words in self.text(selector))
        except TimeoutError as error:
            error.add_note(f"It has: {self.text(selector)[:1000]!r}")
            raise

    def _receive(self) -> Record:
        while b"\0" not in self._unread:
            if not (more := self._pipe.recv(1 << 16)):
                raise RuntimeError("Chromium has exited")
            self._unread += more
        message, self._unread = self._unread.split(b"\0", 1)
        return dict(json.loads(message))
