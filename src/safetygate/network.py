"""What model calls and downloads share: trusted certificates, and URLs that are fit to show."""

import re
import ssl
from pathlib import Path

from safetygate.errors import ConfigError
from safetygate.files import StrPath


def public_url(url: str) -> str:
    """Drop the user, password and query, any of which may hold a key."""
    return re.sub(r"(?<=//)[^/]*@", "", url).partition("?")[0]


def tls_context(ca: StrPath | None = None) -> ssl.SSLContext:
    """Trust `ca` (a file or a folder), else SSL_CERT_FILE or SSL_CERT_DIR, else certifi."""
    import httpx

    try:
        if ca is None:
            return httpx.create_ssl_context()
        if Path(ca).is_dir():
            return ssl.create_default_context(capath=ca)
        return ssl.create_default_context(cafile=ca)
    except OSError as error:
        setting = "SSL_CERT_FILE" if ca is None else f"ca={str(ca)!r}"
        raise ConfigError(
            f"Cannot load certificates from {setting}: {error}. Name a PEM file."
        ) from None


def tls_failure(error: BaseException | None) -> str | None:
    """Explain a TLS failure that no retry can cure, if that is what lies behind `error`."""
    while error is not None:
        if isinstance(error, ssl.SSLCertVerificationError):
            return (
                f"its TLS certificate is not trusted ({error.verify_message}). "
                "If a private CA signed it, set SSL_CERT_FILE to that CA's PEM file"
            )
        if isinstance(error, ssl.SSLError) and re.search(
            "WRONG_VERSION|PROTOCOL|HANDSHAKE_FAILURE|CERTIFICATE|RECORD_LAYER",
            getattr(error, "reason", None) or "",
        ):
            return (
                f"the TLS handshake failed ({error.reason}). "
                "Check that the server speaks https, and HTTPS_PROXY and SSL_CERT_FILE"
            )
        error = error.__cause__ or error.__context__
    return None
