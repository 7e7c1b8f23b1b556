"""What model calls and downloads share: proxies, certificates, and a log without keys."""

import contextlib
import importlib.util
import logging
import re
import ssl
import urllib.request
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import httpx

from safetygate.core.errors import ConfigError
from safetygate.core.text import StrPath, walk_causes
from safetygate.core.urls import hide_keys

_LASTING_TLS_FAILURE = "WRONG_VERSION|PROTOCOL|HANDSHAKE_FAILURE|CERTIFICATE|RECORD_LAYER"
_is_our_request = ContextVar("safetygate_is_our_request", default=False)


@contextlib.contextmanager
def hiding_keys_from_log() -> Iterator[None]:
    """Hide the keys in the URLs that httpx logs meanwhile. The host's own requests keep theirs."""
    logging.getLogger("httpx").addFilter(_hide_url)
    token = _is_our_request.set(True)
    try:
        yield
    finally:
        _is_our_request.reset(token)


def _hide_url(record: logging.LogRecord) -> bool:
    if _is_our_request.get() and isinstance(record.args, tuple):
        record.args = tuple(
            hide_keys(str(each)) if isinstance(each, httpx.URL) else each for each in record.args
        )
    return True


def proxy_for(url: str, chosen: str | None = None) -> httpx.Proxy | None:
    """Return the proxy to `url`: the chosen one, or else the environment's."""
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


def tls_failure(error: BaseException) -> str | None:
    """Explain a TLS failure that no retry can cure, if that is what lies behind `error`."""
    for cause in walk_causes(error):
        if isinstance(cause, ssl.SSLCertVerificationError):
            return (
                f"its TLS certificate is not trusted ({cause.verify_message}). "
                "If a private CA signed it, set SSL_CERT_FILE to that CA's PEM file"
            )
        if isinstance(cause, ssl.SSLError) and re.search(_LASTING_TLS_FAILURE, str(cause)):
            return (
                f"the TLS handshake failed ({cause.reason}). "
                "Check that the server speaks https, and HTTPS_PROXY and SSL_CERT_FILE"
            )
    return None
