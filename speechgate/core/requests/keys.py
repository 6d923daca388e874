"""API keys and their rights: checks them for every protocol, and signs messages with them."""

import asyncio
import hashlib
import hmac
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NoReturn, Self

from speechgate.core.errors import ForbiddenError, UnauthorizedError

ANONYMOUS, UNNAMED = "anonymous", "unnamed"
"""The names shown for callers that need no key, and for keys that were given no name."""


@dataclass(eq=False)
class Key:
    name: str
    digest: bytes = field(default=b"", repr=False)
    hashed: bool = False
    """Only the digest is configured."""
    signer: bytes | None = field(default=None, repr=False)
    """What the key signs with. Whoever reads `digest` in a config file cannot work it out, and nor
    can the server: a hashed key has none until a caller has sent the key.
    """
    admin: bool = True
    models: Sequence[str] | None = None
    """The names of the models that the key may use, or None for all."""
    max_requests: int | None = None
    revoked: asyncio.Event = field(default_factory=asyncio.Event, repr=False)

    @classmethod
    def of(cls, key: str, name: str = UNNAMED, **rights: Any) -> Self:
        """A key that is configured in the clear."""
        return cls(name, digest_of(key), signer=_signer_of(key), **rights)

    @property
    def scope(self) -> str | None:
        """The name of the key whose requests and usage this one sees, or None for everyone's."""
        return None if self.admin else self.name

    def require_admin(self) -> None:
        if not self.admin:
            raise ForbiddenError(
                f"This needs an admin key, and the key {self.name!r} is not one. "
                "Use a key whose [[keys]] table has admin = true.",
                code="admin_required",
            )

    async def raise_when_revoked(self) -> NoReturn:
        await self.revoked.wait()
        raise revoked_error()


NO_KEY = Key(ANONYMOUS)
"""The caller wherever no key is checked: on Wyoming, on open routes and in local commands."""
_caller = ContextVar("caller", default=NO_KEY)


def caller() -> Key:
    """The key that the running task acts for. The tasks that it starts inherit the key."""
    return _caller.get()


@contextmanager
def acting_as(key: Key) -> Iterator[None]:
    token = _caller.set(key)
    try:
        yield
    finally:
        _caller.reset(token)


class Keys:
    def __init__(self, keys: Iterable[Key]) -> None:
        self._keys: dict[bytes, Key] = {}
        self.replace(keys)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys.values())

    @property
    def required(self) -> bool:
        return b"" not in self._keys

    def has_other_than(self, key: Key) -> bool:
        return self.required and any(each is not key for each in self)

    def replace(self, keys: Iterable[Key]) -> None:
        """Accept only these keys from now on, and mark the others as revoked.

        A key that stays is updated in place, so that its open sessions get its new rights.
        """
        # With no keys, every caller acts as one stand-in. Anyone can sign as that one does, so
        # only another server with no keys accepts its signatures.
        given = [*keys] or [Key(ANONYMOUS, signer=b"")]
        old, self._keys = self._keys, {}
        for new in given:
            key = self._keys[new.digest] = old.pop(new.digest, new)
            key.name, key.admin, key.signer = new.name, new.admin, new.signer or key.signer
            key.models, key.max_requests, key.hashed = new.models, new.max_requests, new.hashed
        for key in old.values():
            key.revoked.set()

    def check(self, authorization: str, optional: bool = False) -> Key:
        """The caller's key. Digests are compared in constant time, so timing reveals nothing."""
        if not self.required:
            return self._keys[b""]
        given = digest_of(token := bearer_token(authorization))
        for key in [each for each in self if hmac.compare_digest(given, each.digest)]:
            key.signer = key.signer or _signer_of(token)
            return key
        if optional:
            return NO_KEY
        raise UnauthorizedError(
            "The API key is missing or wrong. Send it as 'Authorization: Bearer KEY'."
        )

    def sign(self, authorization: str, message: str) -> str:
        """Sign with the caller's key. The signature is valid wherever that key has been seen."""
        return _signature(self.check(authorization).signer or b"", digest_of(message))

    def verify(self, message: str, signature: str) -> Key | None:
        """The key that signed a message. All are tried, so the message need not say which."""
        digest = digest_of(message)
        for key in self:
            signer = key.signer
            if signer is not None and hmac.compare_digest(signature, _signature(signer, digest)):
                return key
        return None

    def learn_signer(self, digest: bytes, signer: bytes) -> None:
        """Take a signer from another replica, which has seen the key."""
        if key := self._keys.get(digest):
            key.signer = signer


def revoked_error() -> UnauthorizedError:
    return UnauthorizedError("The API key has been revoked. Use one that the server now accepts.")


def bearer_token(authorization: str) -> str:
    scheme, _, token = authorization.strip().partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def digest_of(text: str) -> bytes:
    return hashlib.sha256(text.encode(errors="surrogatepass")).digest()


def _signer_of(key: str) -> bytes:
    # The key is the message here, because HMAC would replace a long key by its SHA-256.
    return hmac.digest(b"speechgate signer", key.encode(), "sha256")


def _signature(signer: bytes, digest: bytes) -> str:
    return hmac.new(signer, digest, "sha256").hexdigest()
