"""One API on one port: its hooks, request log, load figures and pace."""

import logging
import re
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from email.utils import formatdate
from functools import lru_cache
from urllib.parse import parse_qsl, unquote

from simulator.hooks import Hooks
from simulator.listener import Connection, Listener
from simulator.messages import DROPPED, Reply, Request
from simulator.pace import Pace

# pveproxy's own limits.
_IDLE_SECONDS = 5
_REQUESTS_PER_CONNECTION = 100
_FORWARDING_SECONDS = 30


@dataclass(frozen=True)
class Site:
    """What the endpoints of one simulator share."""

    listen: str
    advertise: str
    tls: ssl.SSLContext
    handle: Callable[[Request], Reply]
    clock: Callable[[], float]
    hooks: Hooks
    errors: list[Exception]
    real_delays: bool
    log_size: int | None


class Endpoint(Hooks):
    def __init__(self, site: Site, api: str, region: str = "", port: int = 0) -> None:
        super().__init__()
        self.api = api
        self.region = region
        self.port = port
        self.log: deque[Request] = deque(maxlen=site.log_size)
        self.request_count = 0
        self.connection_count = 0
        self.bytes_sent = 0
        self.in_flight = 0
        self.peak_concurrency = 0
        self._site = site
        self._pace = Pace()
        self._listener: Listener | None = None
        self._mutex = threading.Lock()

    @property
    def address(self) -> str:
        host = self._site.advertise
        return f"[{host}]:{self.port}" if ":" in host else f"{host}:{self.port}"

    @property
    def url(self) -> str:
        return f"https://{self.address}{'/api2/json' if self.api == 'proxmox' else ''}"

    def start(self) -> None:
        """Listen, on the same port as before if this is a restart."""
        if self._listener is None:
            self._listener = Listener(self._site.listen, self.port, self._site.tls, self._serve)
            self.port = self._listener.port

    def stop(self) -> None:
        listener, self._listener = self._listener, None
        if listener is not None:
            listener.close()

    def cut_connections(self) -> None:
        if self._listener is not None:
            self._listener.cut_connections()

    def throttle(self, latency: float, workers: int | None = None) -> None:
        """Make each request occupy one of `workers` for `latency` real seconds on average."""
        self._pace = Pace(latency, workers)

    def requests(self, method: str | None = None, path: str = "") -> list[Request]:
        """The logged requests with this method whose path matches this regular expression."""
        with self._mutex:
            logged = list(self.log)
        return [r for r in logged if method in (None, r.method) and re.search(path, r.path)]

    def writes(self) -> list[Request]:
        """The logged requests that ask for a change. Logins, reviews and dry runs do not."""
        harmless = ("/access/ticket", "/selfsubjectaccessreviews")
        meant = (r for r in self.requests() if r.method != "GET" and "dryRun" not in r.query)
        return [r for r in meant if not r.path.endswith(harmless)]

    def clear_log(self) -> None:
        with self._mutex:
            self.log.clear()
            self.request_count = self.connection_count = self.bytes_sent = 0
            self.peak_concurrency = self.in_flight

    def _serve(self, connection: Connection) -> None:
        with self._mutex:
            self.connection_count += 1
        proxmox = self.api == "proxmox"
        limited = proxmox and self._site.real_delays
        if limited:
            connection.stream.settimeout(_IDLE_SECONDS)
        served = 0
        while True:
            request = self._read(connection)
            reply = self._exchange(request)
            if reply.delivery == "dropped":
                return
            served += 1
            closing = (
                (proxmox and reply.status >= 400)
                or (limited and served == _REQUESTS_PER_CONNECTION)
                or request.headers.get("connection") == "close"
            )
            request.status = reply.status
            if not proxmox and "gzip" in request.headers.get("accept-encoding", ""):
                reply = reply.compressed()
            self._send(connection, reply, closing=closing)
            if closing or reply.delivery == "truncated":
                return

    def _send(self, connection: Connection, reply: Reply, *, closing: bool) -> None:
        def send(data: bytes) -> None:
            with self._mutex:
                self.bytes_sent += len(data)
            connection.stream.sendall(data)

        send(reply.encode(closing=closing, date=_date(int(self._site.clock()))))
        if reply.stream and reply.delivery == "whole":
            for chunk in reply.stream:
                send(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            send(b"0\r\n\r\n")

    def _read(self, connection: Connection) -> Request:
        method, target, headers, body = connection.read_request()
        path, _, query = target.partition("?")
        return Request(
            api=self.api,
            region=self.region,
            method=method,
            path=unquote(path),
            query=dict(parse_qsl(query, keep_blank_values=True)) if query else {},
            body=body,
            time=self._site.clock(),
            headers=headers,
            abandoned=connection.abandoned,
        )

    def _exchange(self, request: Request) -> Reply:
        with self._mutex:
            self.log.append(request)
            self.request_count += 1
            self.in_flight += 1
            self.peak_concurrency = max(self.peak_concurrency, self.in_flight)
        try:
            return self._after(request, self._before(request) or self._handle(request))
        except Exception as error:
            # A broken hook must fail its test, not pass for one more injected fault.
            logging.getLogger(__name__).exception("%s %s", request.method, request.path)
            self._site.errors.append(error)
            return Reply(500, reason="Simulator error")
        finally:
            with self._mutex:
                self.in_flight -= 1

    def _before(self, request: Request) -> Reply | None:
        for hooks in (self._site.hooks, self):
            for hook in hooks.due(request, after=False):
                if isinstance(reply := hook.action(request), Reply):
                    return reply
        return None

    def _after(self, request: Request, reply: Reply) -> Reply:
        for hooks in (self, self._site.hooks):
            for hook in hooks.due(request, after=True):
                if isinstance(replacement := hook.action(request, reply), Reply):
                    reply = replacement
        return reply

    def _handle(self, request: Request) -> Reply:
        with self._pace.worker():
            reply = self._site.handle(request)
        if reply.stall is not None:
            if not _wait(request, _FORWARDING_SECONDS, reply.stall):
                return DROPPED
            return reply if reply.stall() else self._handle(request)
        if reply.delay and self._site.real_delays and not _wait(request, reply.delay):
            return DROPPED
        return reply


@lru_cache(maxsize=1)
def _date(second: int) -> str:
    return formatdate(second, usegmt=True)


def _wait(request: Request, seconds: float, still: Callable[[], bool] = lambda: True) -> bool:
    """Wait, and say whether there is still a client to answer."""
    deadline = time.monotonic() + seconds
    while still() and time.monotonic() < deadline:
        if request.abandoned():
            return False
        time.sleep(0.02)
    return True
