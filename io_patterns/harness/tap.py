"""A loopback port in front of another, which counts every byte that the server behind it sends."""

import contextlib
import math
import socket
import threading
from typing import Any, Self


class Tap:
    def __init__(self, port: int) -> None:
        self.sent_bytes = 0
        self.connections = 0
        self.cut_after_bytes = math.inf  # of each connection
        self._port = port
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=512)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *error: Any) -> None:
        with self._listener, contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self.connections += 1
                threading.Thread(target=self._join, args=(client,), daemon=True).start()

    def _join(self, client: socket.socket) -> None:
        address = "127.0.0.1", self._port
        with client, contextlib.suppress(OSError), socket.create_connection(address) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            up = threading.Thread(target=self._copy, args=(client, server, False), daemon=True)
            up.start()
            self._copy(server, client, True)
            up.join()

    def _copy(self, source: socket.socket, sink: socket.socket, is_counted: bool) -> None:
        passed_bytes = 0
        with contextlib.suppress(OSError):
            while data := source.recv(2**16):
                if is_counted:
                    with self._lock:
                        self.sent_bytes += len(data)
                    if (room_bytes := self.cut_after_bytes - passed_bytes) < len(data):
                        sink.sendall(data[: max(0, int(room_bytes))])
                        break
                sink.sendall(data)
                passed_bytes += len(data)
        for end in (source, sink):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
