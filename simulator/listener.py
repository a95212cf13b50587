"""TLS connections with a thread each, and just enough HTTP/1.1 to read requests from them."""

import selectors
import socket
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress


class Connection:
    def __init__(self, stream: ssl.SSLSocket) -> None:
        self.stream = stream
        self._buffer = b""
        self._cut = False

    def read_request(self) -> tuple[str, str, dict[str, str], bytes]:
        """Method, target, headers and body. ConnectionError once no request can follow."""
        while (end := self._buffer.find(b"\r\n\r\n")) < 0:
            self._receive()
        first, *lines = self._buffer[:end].decode("latin-1").split("\r\n")
        headers = {}
        for line in lines:
            name, _, value = line.partition(":")
            headers[name.lower()] = value.strip()
        try:
            method, target, _ = first.split(" ")
            length = int(headers.get("content-length", 0))
        except ValueError:
            raise ConnectionError("not HTTP") from None
        self._buffer = self._buffer[end + 4 :]
        while len(self._buffer) < length:
            self._receive()
        body, self._buffer = self._buffer[:length], self._buffer[length:]
        return method, target, headers, body

    def abandoned(self) -> bool:
        """A client that awaits its reply sends nothing, so anything to read is its goodbye."""
        if self._cut:
            return True
        with selectors.DefaultSelector() as selector:
            selector.register(self.stream, selectors.EVENT_READ)
            return bool(selector.select(0))

    def cut(self) -> None:
        self._cut = True
        with suppress(OSError):
            # Below TLS, whose state belongs to the thread that is blocked on it.
            socket.socket.shutdown(self.stream, socket.SHUT_RDWR)

    def _receive(self) -> None:
        if not (data := self.stream.recv(65536)):
            raise ConnectionError("closed by the client")
        self._buffer += data


class Listener:
    """Accepts connections from construction until `close()`."""

    def __init__(
        self, host: str, port: int, tls: ssl.SSLContext, serve: Callable[[Connection], None]
    ) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._socket = socket.create_server((host, port), family=family, backlog=512)
        self.port: int = self._socket.getsockname()[1]
        self._tls = tls
        self._serve = serve
        self._threads: dict[Connection, threading.Thread] = {}
        self._mutex = threading.Lock()
        self._bell, self._ringer = socket.socketpair()
        self._acceptor = threading.Thread(target=self._accept, name="simulator", daemon=True)
        self._acceptor.start()

    def cut_connections(self) -> list[threading.Thread]:
        with self._mutex:
            for connection in self._threads:
                connection.cut()
            return list(self._threads.values())

    def close(self) -> None:
        self._ringer.close()
        self._acceptor.join()
        self._bell.close()
        self._socket.close()
        for thread in self.cut_connections():
            if thread is not threading.current_thread():  # a hook may stop its own endpoint
                thread.join(timeout=2)

    def _accept(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._socket, selectors.EVENT_READ)
            selector.register(self._bell, selectors.EVENT_READ)
            while all(key.fileobj is self._socket for key, _ in selector.select()):
                with suppress(OSError):  # the client gave up first
                    self._welcome(self._socket.accept()[0])

    def _welcome(self, plain: socket.socket) -> None:
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        stream = self._tls.wrap_socket(plain, server_side=True, do_handshake_on_connect=False)
        connection = Connection(stream)
        thread = threading.Thread(
            target=self._run, args=(connection,), name="simulator", daemon=True
        )
        with self._mutex:
            self._threads[connection] = thread
            thread.start()

    def _run(self, connection: Connection) -> None:
        try:
            with suppress(OSError):  # every connection ends this way, a refused certificate too
                connection.stream.do_handshake()
                self._serve(connection)
        finally:
            with self._mutex:
                del self._threads[connection]
                connection.stream.close()
