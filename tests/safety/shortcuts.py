"""Takes out of a sequence the costs that test nothing of ours. Only libraries are replaced.

Every call still goes to the simulator as HTTP over TLS. The other tests use the libraries whole.
"""

import functools
import gc
import socket
import ssl
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from unittest.mock import patch

import typer.main
import urllib3
import yaml

_submit = ThreadPoolExecutor.submit


class _Response:
    """As much of urllib3's as our clients use."""

    connection = length_remaining = None

    def __init__(self, status, reason, headers, data):
        self.status, self.reason, self.headers, self.data = status, reason, headers, data

    def __iter__(self):
        return iter(self.data.splitlines(keepends=True))

    def stream(self, _size):
        return [self.data]

    def close(self):
        """The body has been read already."""

    release_conn = drain_conn = close


class _Client:
    """Its connections outlive the sequences, and it reads only what the simulator sends."""

    def __init__(self, ca_pem):
        self._tls = ssl.create_default_context(cadata=ca_pem)
        self._idle = {}
        self.after_call = lambda: None  # on the caller's thread

    def by_pool(self, pool, method, target, *, body, headers, **_):
        return self._call(pool.host, pool.port, method, target, body, headers)

    def by_url(self, _manager, method, url, *, body=None, headers, **_):
        address, _, target = url.removeprefix("https://").partition("/")
        host, _, port = address.rpartition(":")
        return self._call(host, int(port), method, f"/{target}", body, headers)

    def close(self):
        for streams in self._idle.values():
            for stream in streams:
                stream.close()

    def _call(self, *request):
        try:
            return self._exchange(*request)
        finally:
            self.after_call()

    def _exchange(self, host, port, method, target, body, headers):
        body = body.encode() if isinstance(body, str) else body or b""
        fields = "".join(f"{name}: {headers[name]}\r\n" for name in headers)
        head = f"{method} {target} HTTP/1.1\r\n{fields}Content-Length: {len(body)}\r\n\r\n"
        idle = self._idle.setdefault((host, port), [])
        stream = idle.pop() if idle else self._connect(host, port)
        try:
            stream.sendall(head.encode() + body)
            response = _receive(stream)
        except ConnectionError as error:
            stream.close()
            raise urllib3.exceptions.ProtocolError("Connection aborted.", error) from None
        if response.headers["Connection"] == "close":
            stream.close()
        else:
            idle.append(stream)
        return response

    def _connect(self, host, port):
        plain = socket.create_connection((host, port))
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(plain, server_hostname=host)


def _receive(stream):
    def more():
        if not (data := stream.recv(65536)):
            raise ConnectionError("closed by the server")
        return data

    received = more()
    while b"\r\n\r\n" not in received:
        received += more()
    head, _, body = received.partition(b"\r\n\r\n")
    first, *lines = head.decode("latin-1").split("\r\n")
    _, status, reason = first.split(" ", 2)
    headers = dict(line.split(": ", 1) for line in lines)
    while len(body) < int(headers["Content-Length"]):
        body += more()
    return _Response(int(status), reason, headers, body)


def _at_once(pool, work, /, *arguments):
    """With no threads, the calls of a sequence come in the same order at every run."""
    if arguments:  # The probe of a silent host. It is submitted under a lock that it needs.
        return _submit(pool, work, *arguments)
    future = Future()
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
    return future


@contextmanager
def shortcuts(ca_pem):
    client, thresholds = _Client(ca_pem), gc.get_threshold()
    pools, managers = urllib3.HTTPConnectionPool, urllib3.PoolManager
    contexts = functools.cache(ssl.create_default_context)
    documents = functools.cache(lambda *given, load=yaml.load_all: list(load(*given)))
    gc.set_threshold(50_000)
    try:
        with (
            patch.object(pools, "urlopen", lambda *a, **k: client.by_pool(*a, **k)),
            patch.object(managers, "urlopen", lambda *a, **k: client.by_url(*a, **k)),
            patch.object(ThreadPoolExecutor, "submit", _at_once),
            patch.object(yaml, "load_all", lambda *given: iter(documents(*given))),
            patch.object(ssl, "create_default_context", contexts),
            patch.object(typer.main, "get_command", functools.cache(typer.main.get_command)),
        ):
            yield client
    finally:
        gc.set_threshold(*thresholds)
        client.close()
