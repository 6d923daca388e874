"""The folder that holds uploads and whole audio replies: its reads, writes and failures."""

import asyncio
import errno
import tempfile

from speechgate.core.errors import GatewayError, OverloadedError, UnavailableError

wait_for_disk = asyncio.to_thread  # noqa: TID251
"""Runs a read or a write on a thread. Whatever computes goes through `scheduling.host` instead."""


def spool_error(error: OSError) -> GatewayError:
    """The error to show a caller when a temporary file could not be written."""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return OverloadedError(
            "The disk that holds uploads and replies is full. "
            "Retry shortly, or choose another spool_folder."
        )
    # The path is left out because /ready shows this message to callers with no key.
    cause = "no temporary folder is usable" if tempfile.tempdir is None else error.strerror
    return UnavailableError(
        f"The folder that holds uploads and replies cannot be written to: {cause}. "
        "Repair it, or choose another spool_folder."
    )


def probe_spool() -> None:
    """Write a small temporary file, or raise OSError."""
    with tempfile.TemporaryFile() as file:
        file.write(bytes(2**16))
