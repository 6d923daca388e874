"""Checks API keys, for every protocol, and signs messages with them."""

import hashlib
import hmac
from collections.abc import Iterable

from speechgate.core.errors import UnauthorizedError

_NO_KEY = b""
"""What a server with no keys signs with. Anyone can do the same, so no other server accepts it."""


class Keys:
    def __init__(self, keys: Iterable[str]) -> None:
        self._digests = [_digest(key) for key in keys]

    @property
    def required(self) -> bool:
        return bool(self._digests)

    def check(self, authorization: str) -> None:
        """Compare digests in constant time, so that timing reveals nothing about any key."""
        given = _digest(bearer_token(authorization))
        if self.required and not sum(hmac.compare_digest(given, each) for each in self._digests):
            raise UnauthorizedError(
                "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
            )

    def sign(self, authorization: str, message: str) -> str:
        """Sign with the caller's key. The signature is valid wherever that key is."""
        self.check(authorization)
        signer = _digest(bearer_token(authorization)) if self.required else _NO_KEY
        return _signature(signer, _digest(message))

    def verify(self, message: str, signature: str) -> bool:
        """Every key is tried, so that a signed message need not say which key signed it."""
        digest = _digest(message)
        expected = (_signature(each, digest) for each in self._digests or [_NO_KEY])
        return any(hmac.compare_digest(signature, each) for each in expected)


def bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _signature(signer: bytes, digest: bytes) -> str:
    return hmac.new(signer, digest, "sha256").hexdigest()


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode(errors="surrogatepass")).digest()
