"""The reply to a watch: one event a line, for as long as the server keeps it open."""

from collections.abc import Iterator
from contextlib import suppress

import urllib3

from csi_ghost.errors import ApiError
from csi_ghost.network import describe_fault


class Stream:
    def __init__(self, response: urllib3.HTTPResponse, longest_silence: float) -> None:
        self.is_over = "Content-Length" in response.headers
        self._response = response
        self._longest_silence = longest_silence
        if response.connection and response.connection.sock:
            response.connection.sock.settimeout(longest_silence)

    def lines(self) -> Iterator[bytes]:
        try:
            yield from filter(bytes.strip, self._response)
        except (urllib3.exceptions.HTTPError, OSError) as error:
            raise ApiError(f"Kubernetes: {describe_fault(error, self._longest_silence)}") from None

    def interrupt(self) -> None:
        """Wake the thread that is reading it, if it has not ended meanwhile."""
        with suppress(OSError, RuntimeError, ValueError):
            self._response.shutdown()

    def close(self) -> None:
        self._response.close()
        self._response.release_conn()
