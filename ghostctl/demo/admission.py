"""The simulated API server's way to the attach check, with a certificate made for the occasion."""

import ssl
from pathlib import Path
from typing import Any

import trustme
import urllib3

from ghostctl.demo.processes import DemoError, free_address

_TIMEOUT = 6


class AttachWebhook:
    """`settings` and `flag` make a remediator serve it."""

    def __init__(self, directory: Path) -> None:
        authority, pair = trustme.CA(), directory / "attach-check.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pair)
        self._address = free_address()
        self.settings = {"tls_cert_file": str(pair), "tls_key_file": str(pair)}
        self.flag = f"--attach.listen-address={self._address}"
        trust = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
        self._pool = urllib3.PoolManager(ssl_context=trust, retries=False, timeout=_TIMEOUT)

    def review(self, review: dict[str, Any]) -> dict[str, Any] | None:
        try:
            reply = self._pool.request("POST", f"https://{self._address}/attach", json=review)
        except urllib3.exceptions.HTTPError as error:
            raise DemoError(f"the attach check did not answer: {error}") from None
        return reply.json() if reply.status == 200 else None
