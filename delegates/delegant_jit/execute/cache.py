"""Object code on disk. Any trouble here costs a recompile and nothing else."""

import hashlib
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache

from delegant_jit.targets import host_machine

MOST_BYTES = 256 << 20
_DIGEST_BYTES = 32
_BLOCK_BYTES = 4096  # The least that a file takes of the disk.


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


@cache
def _generator_version() -> bytes:
    """Changes with any change to the compiler or to LLVM. A home folder may serve several machines."""
    import llvmlite

    package = os.path.dirname(os.path.dirname(__file__))
    paths = [os.path.join(at, name) for at, _, names in os.walk(package) for name in names]
    # A frozen program has no source to tell its version by, so it shares code with no other process.
    source = b"".join(_read(path) for path in sorted(paths) if path.endswith(".py")) or os.urandom(16)
    return hashlib.sha256(
        f"{llvmlite.__version__} {sys.platform} {host_machine()}".encode() + source
    ).digest()


def cache_key(description: str) -> str:
    return hashlib.sha256(_generator_version() + description.encode()).hexdigest()


def _is_private(status: os.stat_result) -> bool:
    return not hasattr(os, "geteuid") or (status.st_uid == os.geteuid() and not status.st_mode & 0o022)


def _folder() -> str:
    """Raises OSError unless it is ours alone: what is in it gets executed."""
    if not (root := os.environ.get("DELEGANT_CACHE_DIR")):
        import platformdirs

        root = platformdirs.user_cache_dir("delegant")
    os.makedirs(folder := os.path.join(os.path.expanduser(root), "jit"), 0o700, exist_ok=True)
    if not _is_private(os.stat(folder)):
        raise PermissionError(f"others may write to {folder}")
    return folder


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    with suppress(OSError), open(path := os.path.join(_folder(), key), "rb") as file:
        # Whoever owns a folder above ours could have swapped it since we looked.
        stored = file.read() if _is_private(os.fstat(file.fileno())) else b""
        if stored[:_DIGEST_BYTES] == _checksum(key, payload := stored[_DIGEST_BYTES:]):
            with suppress(OSError):
                os.utime(path)
            return payload
    payload = make()
    with suppress(OSError):
        _store(_folder(), key, _checksum(key, payload) + payload)
    return payload


def _store(folder: str, key: str, content: bytes) -> None:
    unfinished = os.path.join(folder, f"{key}.{os.urandom(8).hex()}")
    try:
        with open(unfinished, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(content)
        os.replace(unfinished, os.path.join(folder, key))
    finally:
        with suppress(FileNotFoundError):
            os.unlink(unfinished)
    _trim(folder, len(content))


_room: dict[str, int] = {}


def _trim(folder: str, added: int) -> None:
    """Listing a full folder takes longer than compiling a small partition, so it is not done each time."""
    _room[folder] = _room.get(folder, 0) - max(added, _BLOCK_BYTES)
    if _room[folder] >= 0:
        return
    statuses, total, spare = {}, 0, MOST_BYTES // 16
    for name in os.listdir(folder):
        with suppress(OSError, ValueError):  # Ours are the names that begin with a key.
            if len(bytes.fromhex(name.partition(".")[0])) == _DIGEST_BYTES:
                statuses[name] = os.stat(os.path.join(folder, name))
    for name in sorted(statuses, key=lambda name: -statuses[name].st_mtime_ns):  # The latest used first.
        total += max(statuses[name].st_size, _BLOCK_BYTES)
        if total > MOST_BYTES - spare:
            with suppress(OSError):
                os.unlink(os.path.join(folder, name))
    _room[folder] = spare
