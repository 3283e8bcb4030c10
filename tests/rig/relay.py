"""TCP servers that run as threads of the test process."""
import contextlib
import ctypes
import os
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from .machine import wait_until

CLONE_NEWNET = 0x40000000


class Listener:
    """Calls serve(connection) in a new thread for each connection to 127.0.0.1:`port`.

    With `beside`, the port is in the network namespace of that process. The threads stay in the sandbox's.
    """

    def __init__(self, serve, port=0, beside=None):
        with ThreadPoolExecutor(1) as disposable_thread:
            self._socket = disposable_thread.submit(_listen, port, beside).result()
        self.port = self._socket.getsockname()[1]
        self._serve, self._connections = serve, set()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def wait_until_idle(self):
        """Returns once every connection that was made before this call has ended."""
        with connect(self.port) as last:
            last.shutdown(socket.SHUT_WR)
            last.recv(1)
        wait_until(lambda: not self._connections, 120, "the connections to end")

    def close(self):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._socket.close()
        for connection in list(self._connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                self._connections.add(connection)
                threading.Thread(target=self._run, args=[connection], daemon=True).start()

    def _run(self, connection):
        with connection, contextlib.suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._serve(connection)
        self._connections.discard(connection)


def connect(port):
    connection = socket.create_connection(("127.0.0.1", port))
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def relay_into(pid, port):
    """Makes a port of the sandbox answer under the same number in the network namespace of a process."""
    def serve(client):
        with connect(port) as server:
            replies = threading.Thread(target=_copy, args=[server, client], daemon=True)
            replies.start()
            _copy(client, server)
            replies.join()
    return Listener(serve, port, beside=pid)


def _copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 20):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def _listen(port, beside):
    if beside:
        with open(f"/proc/{beside}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return socket.create_server(("127.0.0.1", port), backlog=1024)
