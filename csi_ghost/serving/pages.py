"""Who may see a page that names pods, claims and volumes."""

from aiohttp import web

from csi_ghost.settings import Settings

# Not all of 127.0.0.0/8: Istio's sidecar passes on other pods' requests from 127.0.0.6.
_LOOPBACK = ("127.0.0.1", "::1")


def is_loopback(request: web.Request) -> bool:
    """Goes by the connection alone, since any client can send a forwarding header."""
    return request.remote in _LOOPBACK


def may_view(request: web.Request, settings: Settings) -> bool:
    return settings.exporter.page_access == "anyone" or is_loopback(request)
