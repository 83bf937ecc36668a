"""A proxy before a cluster or a cloud, which can have TLS of its own or answer 503."""

import json
import ssl
from contextlib import closing, suppress
from email.message import Message
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

WRITES = frozenset({"POST", "PUT", "PATCH", "DELETE"})
ALL_CALLS = WRITES | {"GET"}


class Gateway(ThreadingHTTPServer):
    """Serves at `url`, with `own_tls` if given. `tls` is for an HTTPS target."""

    request_queue_size = 128

    def __init__(
        self, target: str, tls: ssl.SSLContext | None = None, own_tls: ssl.SSLContext | None = None
    ) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        if own_tls:
            self.socket = own_tls.wrap_socket(self.socket, server_side=True)
        scheme = "https" if own_tls else "http"
        self.url = f"{scheme}://127.0.0.1:{self.server_address[1]}{urlsplit(target).path}"
        self.refused_methods: frozenset[str] = frozenset()
        self._address = urlsplit(target).netloc
        self._tls = tls
        Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def notice(self, _method: str, _path: str, _headers: Message, _body: bytes) -> None:
        """Told of every call."""

    def answer(self, _path: str, _body: bytes) -> object:
        """A reply of its own to the call, or else None."""
        return None

    def connect(self) -> HTTPConnection:
        if self._tls:
            return HTTPSConnection(self._address, context=self._tls)
        return HTTPConnection(self._address)


class Handler(BaseHTTPRequestHandler):
    server: Gateway

    def forward(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.notice(self.command, self.path, self.headers, body)
        if self.command in self.server.refused_methods:
            with suppress(OSError):
                self.send_error(503)
            return
        if (own := self.server.answer(self.path, body)) is not None:
            body = json.dumps(own).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)
            return
        with suppress(OSError, HTTPException), closing(self.server.connect()) as target:
            target.request(self.command, self.path, body, dict(self.headers))
            reply = target.getresponse()
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("transfer-encoding", "connection"):
                    self.send_header(name, value)
            self.end_headers()
            # A watch's events have to pass as they come.
            while chunk := reply.read1():
                self.wfile.write(chunk)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = forward

    def log_message(self, *_: object) -> None:
        pass
