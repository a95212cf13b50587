"""Accepts a service's connections, so that clients who stall cannot use up its descriptors.

aiohttp limits the time for a request's headers, but not the number of connections.
"""

import asyncio
import resource
import socket
import ssl
from asyncio import sslproto
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import web
from aiohttp.typedefs import Handler

from csi_ghost.logs import Throttle, log

_HANDSHAKE_TIMEOUT = 10
_MOST_CONNECTIONS = 512
_BACKLOG = 1024
# asyncio reads all that the kernel holds, on every connection, before any request is turned away.
_RECEIVE_BUFFER = 32 << 10


@dataclass
class _Client:
    stream: socket.socket
    is_idle: bool = True  # False while one of its requests is being answered


class Listener:
    def __init__(self) -> None:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._room = min(
            _MOST_CONNECTIONS, descriptors // 2 if descriptors > 0 else _MOST_CONNECTIONS
        )
        self._clients: dict[int, _Client] = {}  # by descriptor, the longest idle first
        self._tasks: set[asyncio.Task[None]] = set()
        self._throttle = Throttle()

    async def start(
        self,
        serve: Callable[[], asyncio.Protocol],
        address: tuple[str, int],
        tls: ssl.SSLContext | None,
    ) -> int:
        """Returns the port."""
        host, port = address
        sslproto.SSLProtocol.max_size = _RECEIVE_BUFFER  # Or each connection would keep 256 KiB.
        loop = asyncio.get_running_loop()
        async with await loop.create_server(
            serve, host or None, port, start_serving=False
        ) as bound:
            sockets = [listening.dup() for listening in bound.sockets]
        for listening in sockets:
            listening.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
            listening.listen(_BACKLOG)
            self._keep(asyncio.create_task(self._accept(listening, serve, tls)))
        return int(sockets[0].getsockname()[1])

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        stream = request.get_extra_info("socket")
        descriptor = stream.fileno() if stream else -1
        if (client := self._clients.get(descriptor)) is None:
            return await handler(request)
        client.is_idle = False
        try:
            return await handler(request)
        finally:
            client.is_idle = True
            if self._clients.get(descriptor) is client:
                self._clients[descriptor] = self._clients.pop(descriptor)

    async def _accept(
        self,
        listening: socket.socket,
        serve: Callable[[], asyncio.Protocol],
        tls: ssl.SSLContext | None,
    ) -> None:
        with listening:
            while True:
                try:
                    stream, _ = await asyncio.get_running_loop().sock_accept(listening)
                except OSError as error:
                    self._warn("cannot accept a connection", cause=error.strerror)
                    await asyncio.sleep(0.1)
                    continue
                self._clients.pop(stream.fileno(), None)
                self._make_room()
                self._clients[stream.fileno()] = _Client(stream)
                self._keep(asyncio.create_task(_hand_to_aiohttp(stream, serve, tls)))
                await asyncio.sleep(0)

    def _make_room(self) -> None:
        """The new client may be a health check, so close the connection that is idle longest."""
        if len(self._clients) >= self._room:
            self._clients = {key: c for key, c in self._clients.items() if c.stream.fileno() == key}
        if len(self._clients) >= self._room:
            idle = (key for key, client in self._clients.items() if client.is_idle)
            oldest = self._clients.pop(next(idle, next(iter(self._clients))))
            with suppress(OSError):  # Its transport sees the end of the stream, and closes it.
                oldest.stream.shutdown(socket.SHUT_RDWR)
            self._warn("too many connections; closing those that have been idle longest")

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _warn(self, event: str, **fields: object) -> None:
        with self._throttle.applied():
            log.warning(event, **fields)


async def _hand_to_aiohttp(
    stream: socket.socket, serve: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
) -> None:
    with suppress(OSError):  # A client's failed TLS handshake is not worth a log line.
        await asyncio.get_running_loop().connect_accepted_socket(
            serve, stream, ssl=tls, ssl_handshake_timeout=_HANDSHAKE_TIMEOUT if tls else None
        )
