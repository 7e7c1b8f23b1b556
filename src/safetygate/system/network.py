"""What model calls and downloads share: proxies and certificates."""

import contextlib
import importlib.util
import re
import ssl
from pathlib import Path
from typing import TYPE_CHECKING

from safetygate.core.errors import ConfigError
from safetygate.core.text import StrPath

if TYPE_CHECKING:
    import httpx


def proxy_for(url: str, chosen: str | None = None) -> "httpx.Proxy | None":
    """Return the proxy to `url`: the chosen one, or else the environment's."""
    import urllib.request

    import httpx

    target = httpx.URL(url)
    if chosen is None and not urllib.request.proxy_bypass(target.netloc.decode()):
        proxies = urllib.request.getproxies()
        chosen = proxies.get(target.scheme) or proxies.get("all")
    if not chosen:
        return None
    setting = "The proxy from proxy=, HTTPS_PROXY, HTTP_PROXY or ALL_PROXY"
    if chosen.lower().startswith("socks5") and not importlib.util.find_spec("socksio"):
        raise ConfigError(
            f'{setting} is a SOCKS proxy. Run pip install "httpx[socks]", name an HTTP proxy '
            f"instead, or add {target.host} to NO_PROXY."
        )
    with contextlib.suppress(ValueError, httpx.InvalidURL):
        return httpx.Proxy(chosen if "://" in chosen else f"http://{chosen}")
    raise ConfigError(f"{setting} is not a URL like http://host:3128 or socks5://host:1080.")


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
