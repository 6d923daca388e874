"""The cache of converted models, whose entries are checked before each use and repaired.

An entry is built under a lock in a scratch folder, flushed to disk, and then renamed into place, so
an interrupted or concurrent conversion cannot corrupt it. Its checksums are saved beside it, and
using an entry that matches them takes no lock and no write access. An entry with no checksums, as
older releases made them, is compared with a new conversion, which gives the same bytes.
"""

import errno
import hashlib
import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from huggingface_hub import constants

from speechgate.core.errors import StartupError
from speechgate.engines.weights import checksums

log = logging.getLogger(__name__)

FORMAT = "v1"
"""The cache's version, raised when a converter's output changes. Older entries are left alone."""
_MODEL_FILES = {".json", ".txt", ".safetensors", ".bin"}

_Convert = Callable[[Path], None]


def path(name: str) -> Path:
    """A place in speechgate's own folder, which is beside the Hub's cache."""
    return Path(constants.HF_HOME, "speechgate", name)


def mark(name: str) -> None:
    """Leave an empty file for later starts to find, unless the cache is read-only."""
    with suppress(OSError):
        path(name).parent.mkdir(parents=True, exist_ok=True)
        path(name).touch()


def converted(source: Path, variant: str, convert: _Convert) -> Path:
    """The folder that `convert` fills from `source`. It runs again only to check or repair it."""
    entry = Path(constants.HF_HOME, "speechgate", FORMAT, f"{_identity(source)}-{variant}")
    if not entry.exists():
        try:
            entry.parent.mkdir(parents=True, exist_ok=True)
            return _refresh(source, entry, entry, convert)
        except OSError as error:
            # A read-only cache that an older release filled lacks the newer kinds of entry.
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            return _refresh_elsewhere(source, entry, convert, error)
    _share(entry)
    saved = checksums.read(_beside(entry, "checksums"))
    if saved is not None and checksums.match(entry, saved):
        return entry
    try:
        try:
            return _refresh(source, entry, entry, convert)
        except OSError as error:
            return _refresh_elsewhere(source, entry, convert, error)
    except Exception as error:
        if saved is not None:
            raise StartupError(f"{entry} is damaged, and cannot be rebuilt: {error}") from error
        log.warning("Using %s unchecked, because it cannot be converted again: %s", entry, error)
        return entry


def _refresh_elsewhere(source: Path, entry: Path, convert: _Convert, error: OSError) -> Path:
    log.warning(
        "Cannot write to %s (%s), so the temporary folder is used for the model. "
        "To avoid that, run `speechgate pull` once as a user who can write there.",
        *(entry.parent, error.strerror or error),
    )
    return _refresh(source, entry, _private_folder() / entry.name, convert)


def _refresh(source: Path, entry: Path, place: Path, convert: _Convert) -> Path:
    """Return `entry` if it is sound, and otherwise a new conversion, which is kept at `place`.

    Everything is written at or beside `place`. That is `entry` itself, unless it is read-only.
    """
    with FileLock(_beside(place, "lock")):
        # Another server, or an earlier start, may have done the work already.
        if (saved := checksums.read(_beside(place, "checksums"))) is not None:
            for folder in dict.fromkeys((entry, place)):
                if checksums.match(folder, saved):
                    return folder
        if exists := entry.exists():
            log.info("Checking %s against a new conversion", entry)
        else:
            log.info("Converting the model once, into %s", entry)
        scratch, replaced = _beside(place, "partial"), _beside(place, "replaced")
        _remove(scratch, replaced)  # from a conversion that was killed
        scratch.mkdir()
        try:
            convert(scratch)
            fresh = checksums.compute(scratch)
            sound = checksums.match(entry, fresh)
            if exists and not sound:
                checksums.verify_download(source)  # or a good entry could give way to a bad one
                log.warning("%s is damaged or out of date, and is rebuilt in %s", entry, place)
            checksums.write(_beside(place, "checksums"), fresh)
            if sound:
                return entry
            _share(scratch)
            _flush(scratch)
            # The old files are moved and not overwritten, as a running server may have them mapped.
            with suppress(FileNotFoundError):
                place.rename(replaced)
            return scratch.rename(place)
        finally:
            _remove(scratch, replaced)


def _beside(entry: Path, suffix: str) -> Path:
    return Path(f"{entry}.{suffix}")


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def _flush(folder: Path) -> None:
    for path in folder.iterdir():
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _share(folder: Path) -> None:
    """Give private files the access that their folder got from the umask, if we may change them.

    onnx writes its weights with mode 0600, which would keep other users from sharing the cache.
    """
    with suppress(OSError):
        shared = folder.stat().st_mode & 0o066
        for path in folder.iterdir():
            mode = path.lstat().st_mode
            if shared and stat.S_ISREG(mode) and not mode & 0o077:
                path.chmod(stat.S_IMODE(mode) | shared)


def _private_folder() -> Path:
    """This user's stand-in for a cache that cannot be written. It is kept for the next start."""
    folder = Path(tempfile.gettempdir(), f"speechgate-{FORMAT}-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077:  # others could plant a model in it
        raise StartupError(f"{folder} is open to other users; delete it, or set TMPDIR")
    return folder


def _identity(source: Path) -> str:
    """A name that changes when the weights do."""
    if source.is_file():  # a Hub download is a symlink to a blob named by its hash
        real = source.resolve()
        stamp = real.name if real.parent.name == "blobs" else (str(real), *_stamp(real))
        return f"{source.stem[:100]}-{hashlib.sha256(repr(stamp).encode()).hexdigest()[:12]}"
    source = source.resolve()
    repository = source.parent.parent.name
    if source.parent.name == "snapshots" and repository.startswith("models--"):
        # A commit hash identifies the contents, so the entry stays valid when the cache is copied.
        return f"{repository.removeprefix('models--')}-{source.name[:12]}"
    files = sorted(path for path in source.iterdir() if path.suffix in _MODEL_FILES)
    stamps = [(str(path), *_stamp(path)) for path in files]
    return f"{source.name[:100]}-{hashlib.sha256(repr(stamps).encode()).hexdigest()[:12]}"


def _stamp(path: Path) -> tuple[int, int]:
    return path.stat().st_size, path.stat().st_mtime_ns
