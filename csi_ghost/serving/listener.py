"""Accepts a service's connections, so that clients who stall cannot use up its descriptors.

aiohttp limits neither the number of connections nor the time for a request's headers.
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

_HEADER_TIMEOUT = 10
_IDLE_TIMEOUT = 75
_MOST_CONNECTIONS = 512
_BACKLOG = 1024
# asyncio reads all that the kernel holds, on every connection, before any request is turned away.
_RECEIVE_BUFFER = 32 << 10


@dataclass
class _Client:
    stream: socket.socket
    deadline: float | None  # for its next request; None while one is being answered


class Listener:
    def __init__(self) -> None:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._room = min(
            _MOST_CONNECTIONS, descriptors // 2 if descriptors > 0 else _MOST_CONNECTIONS
        )
        self._clients: dict[int, _Client] = {}  # by descriptor, the longest wait first
        self._tasks: set[asyncio.Task[None]] = set()
        self._throttle = Throttle()
        # Counted by the sweep, so that clients are not blamed while we are too busy to read.
        self._seconds = 0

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
            doors = [door.dup() for door in bound.sockets]
        for door in doors:
            door.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _RECEIVE_BUFFER)
            door.listen(_BACKLOG)
            self._keep(asyncio.create_task(self._accept(door, serve, tls)))
        self._keep(asyncio.create_task(self._sweep()))
        return int(doors[0].getsockname()[1])

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        stream = request.get_extra_info("socket")
        descriptor = stream.fileno() if stream else -1
        if (client := self._clients.get(descriptor)) is None:
            return await handler(request)
        client.deadline = None
        try:
            return await handler(request)
        finally:
            client.deadline = self._seconds + _IDLE_TIMEOUT
            if self._clients.get(descriptor) is client:
                self._clients[descriptor] = self._clients.pop(descriptor)

    async def _accept(
        self, door: socket.socket, serve: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
    ) -> None:
        with door:
            while True:
                try:
                    stream, _ = await asyncio.get_running_loop().sock_accept(door)
                except OSError as error:
                    self._warn("cannot accept a connection", cause=error.strerror)
                    await asyncio.sleep(0.1)
                    continue
                self._clients.pop(stream.fileno(), None)
                self._make_room()
                self._clients[stream.fileno()] = _Client(stream, self._seconds + _HEADER_TIMEOUT)
                self._keep(asyncio.create_task(_welcome(stream, serve, tls)))
                await asyncio.sleep(0)

    def _make_room(self) -> None:
        """The newcomer may be a health check, so whoever has kept us waiting longest goes."""
        if len(self._clients) >= self._room:
            self._forget_closed()
        if len(self._clients) >= self._room:
            waiting = (key for key, client in self._clients.items() if client.deadline)
            self._hang_up(next(waiting, next(iter(self._clients))))
            self._warn("too many connections; closing those that have been idle longest")

    async def _sweep(self) -> None:
        while True:
            await asyncio.sleep(1)
            self._forget_closed()
            now = self._seconds = self._seconds + 1
            for key in [
                key for key, c in self._clients.items() if c.deadline and c.deadline <= now
            ]:
                self._hang_up(key)

    def _forget_closed(self) -> None:
        self._clients = {key: c for key, c in self._clients.items() if c.stream.fileno() == key}

    def _hang_up(self, descriptor: int) -> None:
        """Its transport sees the end of the stream, and closes it."""
        with suppress(OSError):
            self._clients.pop(descriptor).stream.shutdown(socket.SHUT_RDWR)

    def _keep(self, task: asyncio.Task[None]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _warn(self, event: str, **fields: object) -> None:
        with self._throttle.applied():
            log.warning(event, **fields)


async def _welcome(
    stream: socket.socket, serve: Callable[[], asyncio.Protocol], tls: ssl.SSLContext | None
) -> None:
    with suppress(OSError):  # A failed handshake is the client's affair.
        await asyncio.get_running_loop().connect_accepted_socket(serve, stream, ssl=tls)
