"""Finds and checks the TLS certificate and its key, so that a bad pair stops start-up clearly."""

import ssl
from pathlib import Path
from typing import NamedTuple, NoReturn

from speechgate.app.config.settings import Settings
from speechgate.core.errors import StartupError

_MISMATCHES = {"KEY_VALUES_MISMATCH", "KEY_TYPE_MISMATCH", "NO_CERTIFICATE_ASSIGNED"}
"""OpenSSL's reasons for refusing the key of another certificate."""


class TlsFiles(NamedTuple):
    cert: Path
    key: Path


def tls_files(settings: Settings) -> TlsFiles | None:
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

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(cert, key, refuse_password)
    except ssl.SSLError as error:
        if error.reason in _MISMATCHES:
            raise StartupError(f"--tls-key {key} does not match the certificate {cert}.") from None
        reason = error.reason or "one of them is damaged"
        raise StartupError(f"Cannot use {cert} and {key} for TLS: {reason}") from None
    return TlsFiles(cert, key)


def _require_pem(flag: str, path: Path, label: str) -> None:
    """OpenSSL's own errors name neither the file nor what it lacks."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise StartupError(f"Cannot read {flag} {path}: {error.strerror}") from None
    if f"{label}-----".encode() not in data:
        raise StartupError(f"{flag} {path} has no {label.lower()} in PEM format.")
