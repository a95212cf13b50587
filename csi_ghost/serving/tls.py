"""The certificate that a service serves."""

import ssl

from csi_ghost.errors import SettingsError
from csi_ghost.settings import WebSettings


def server_context(settings: WebSettings) -> ssl.SSLContext | None:
    if settings.tls_cert_file is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    _load(context, settings)
    return context


def reload_certificate(context: ssl.SSLContext, settings: WebSettings) -> None:
    # A failed load breaks a context, so try the pair on a new context first.
    server_context(settings)
    _load(context, settings)


def _load(context: ssl.SSLContext, settings: WebSettings) -> None:
    try:
        context.load_cert_chain(settings.tls_cert_file or "", settings.tls_key_file, password="")
    except OSError as error:
        is_bad_pair = isinstance(error, ssl.SSLError)
        cause = "must be a PEM certificate and its key" if is_bad_pair else error.strerror
        keys = f"{settings.section}.tls_cert_file and {settings.section}.tls_key_file"
        raise SettingsError(f"{keys}: {cause}") from None
