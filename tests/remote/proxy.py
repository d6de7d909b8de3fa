"""A loopback proxy that counts, cuts and damages what a server sends."""

import contextlib
import socket
import threading


class Proxy:
    """`meddle` gets each part of the answers. It returns what to pass on, or None to hang up."""

    def __init__(self, server):
        self.meddle = lambda data: data
        self.received_bytes = self.connections = 0
        self._port, self._lock = server.port, threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def after(self, size_bytes, act, *, once=True):
        """Let `act` meddle when so many more bytes have passed."""
        threshold, is_done = self.received_bytes + size_bytes, False

        def meddle(data):
            nonlocal is_done
            if self.received_bytes < threshold or is_done:
                return data
            is_done = once
            return act(data)

        self.meddle = meddle

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._join, args=(client,), daemon=True).start()

    def _join(self, client):
        with client, socket.create_connection(("127.0.0.1", self._port)) as server:
            up = threading.Thread(target=_pump, args=(client, server, bytes), daemon=True)
            up.start()
            _pump(server, client, self._answer)
            up.join()

    def _answer(self, data):
        with self._lock:
            self.received_bytes += len(data)
            return self.meddle(data)


def _pump(source, sink, change):
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while (data := source.recv(2**18)) and (data := change(data)):
            sink.sendall(data)
    for end in (source, sink):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def cut(data):
    return None


def flipped(data):
    return data[:-1] + bytes([data[-1] ^ 1])
