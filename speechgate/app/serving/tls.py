"""Finds and checks the TLS certificate and its key, so that a bad pair is refused clearly."""

import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from speechgate.app.config.files import read_text
from speechgate.app.config.settings import Settings
from speechgate.core.errors import StartupError
from speechgate.engines.runtime.torch_device import import_extra

_MISMATCHES = {"KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"}
"""OpenSSL's reasons for refusing the key of another certificate."""


class Certificate(NamedTuple):
    """A pair that has been read, so that later changes to its files do not affect it."""

    context: ssl.SSLContext
    grpc: Any
    """A `grpc.ServerCertificateConfiguration`, or None if gRPC is off."""


def load_certificate(settings: Settings, for_grpc: bool) -> Certificate | None:
    """Return the pair once OpenSSL has accepted it, or None if TLS is off."""
    if not (settings.tls_cert or settings.tls_key):
        return None
    if not (settings.tls_cert and settings.tls_key):
        missing = "--tls-key" if settings.tls_cert else "--tls-cert"
        raise StartupError(f"TLS needs both a certificate and its key. Add {missing} FILE.")
    cert, key = Path(settings.tls_cert).expanduser(), Path(settings.tls_key).expanduser()
    _require_pem("--tls-cert", cert, "CERTIFICATE")
    _require_pem("--tls-key", key, "PRIVATE KEY")

    def refuse_password() -> NoReturn:  # OpenSSL would otherwise wait for one on the terminal
        raise StartupError(
            f"--tls-key {key} is encrypted. Decrypt it with `openssl pkey -in FILE -out NEW`."
        )

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(cert, key, refuse_password)
    except ssl.SSLError as error:
        if error.reason in _MISMATCHES:
            raise StartupError(f"--tls-key {key} does not match the certificate {cert}.") from None
        reason = error.reason or "one of them is damaged"
        raise StartupError(f"Cannot use {cert} and {key} for TLS: {reason}") from None
    return Certificate(context, _for_grpc(cert, key) if for_grpc else None)


def _for_grpc(cert: Path, key: Path) -> Any:
    """gRPC takes fewer kinds of key than OpenSSL, and tells which only when it opens a port."""
    grpc = import_extra("grpc", "grpc", because="--grpc-port")
    pairs = [(read_text(key).encode(), read_text(cert).encode())]
    with ThreadPoolExecutor(1) as pool:
        probe = grpc.server(pool)
        try:
            probe.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials(pairs))
        except RuntimeError:
            raise StartupError(f"gRPC cannot use {key}. Use an RSA or ECDSA key.") from None
        probe.start()  # a server closes its port only if it has started
        probe.stop(None).wait()
    return grpc.ssl_server_certificate_configuration(pairs)


def _require_pem(flag: str, path: Path, label: str) -> None:
    """OpenSSL's own errors name neither the file nor what it lacks."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StartupError(f"Cannot read {flag} {path}: {error.strerror}") from None
    if f"{label}-----".encode() not in data:
        raise StartupError(f"{flag} {path} has no {label.lower()} in PEM format.")
