"""What happens around every request to a service: admission, and gzip."""

import asyncio
import gzip
import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from aiohttp.typedefs import Handler

from csi_ghost.logs import Throttle, log

# Bodies in memory at once. One of unknown length counts as the largest that a handler takes.
_BUDGET = 16 << 20
LARGEST_BODY = 8 << 20
_SMALLEST_BODY = 128 << 10
_WORTH_COMPRESSING = 1024
_GZIP = re.compile(r"\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.IGNORECASE)

# A thread of its own, since the event loop's default threads may all be waiting for Kubernetes.
_compressor = ThreadPoolExecutor(1, "gzip")


class Admission:
    """Refuses a POST before its body is read, if the POSTs under way fill the memory budget."""

    def __init__(self, on_turned_away: Callable[[], object]) -> None:
        self._on_turned_away = on_turned_away
        self._in_hand = 0
        self._throttle = Throttle()

    @web.middleware
    async def middleware(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        cost = 0
        if request.method == "POST" and request.match_info.http_exception is None:
            declared = LARGEST_BODY if request.content_length is None else request.content_length
            cost = min(max(declared, _SMALLEST_BODY), LARGEST_BODY)
        with self._throttle.applied():
            if self._in_hand + cost > _BUDGET:
                self._on_turned_away()
                log.warning("too many requests at once; answering 503", client=request.remote)
                text = "too many requests at once; send it again\n"
                return web.Response(status=503, text=text, headers={"Retry-After": "1"})
            self._in_hand += cost
            try:
                return await handler(request)
            finally:
                self._in_hand -= cost


@web.middleware
async def compress(request: web.Request, handler: Handler) -> web.StreamResponse:
    response = await handler(request)
    if not isinstance(response, web.Response) or "Content-Encoding" in response.headers:
        return response
    if isinstance(body := response.body, bytes) and len(body) > _WORTH_COMPRESSING:
        response.headers.add("Vary", "Accept-Encoding")
        if _GZIP.search(request.headers.get("Accept-Encoding", "")):
            loop = asyncio.get_running_loop()
            response.body = await loop.run_in_executor(_compressor, gzip.compress, body, 1)
            response.headers["Content-Encoding"] = "gzip"
    return response
