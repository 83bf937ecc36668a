"""A network between one launcher and the ensemble, which can be cut."""

import select
import socket
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Event, Thread

from endurance.servers import HOST


class Relay(ThreadingTCPServer):
    """Passes a port of its own on to `target`. While `cut` is set, all data vanishes."""

    daemon_threads = True

    def __init__(self, target: int, cut: Event) -> None:
        super().__init__((HOST, 0), BaseRequestHandler)
        self.port = self.server_address[1]
        self._target = target
        self._cut = cut
        Thread(target=self.serve_forever, daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def finish_request(self, near: object, _address: object) -> None:
        assert isinstance(near, socket.socket)
        with suppress(OSError), socket.create_connection((HOST, self._target)) as far:
            other = {near: far, far: near}
            for end in other:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            severed = False
            while True:
                for end in select.select(other, [], [])[0]:
                    if not (data := end.recv(1 << 16)):
                        return
                    severed = severed or self._cut.is_set()
                    if not severed:
                        other[end].sendall(data)
