"""Object code on disk. Any trouble here costs a recompile and nothing else."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

MOST_BYTES = 256 << 20
_DIGEST_BYTES = 32


@cache
def _generator_version() -> bytes:
    """Changes with any change to the compiler or to LLVM."""
    import llvmlite

    digest = hashlib.sha256(llvmlite.__version__.encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def cache_key(description: str) -> str:
    return hashlib.sha256(_generator_version() + description.encode()).hexdigest()


def _folder() -> Path:
    """Raises OSError unless it is ours alone: what is in it gets executed."""
    if not (root := os.environ.get("DELEGANT_CACHE_DIR")):
        import platformdirs

        root = platformdirs.user_cache_dir("delegant")
    folder = Path(root, "jit")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    status = folder.stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        raise PermissionError(f"others may write to {folder}")
    return folder


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    with suppress(OSError):
        stored = (path := _folder() / key).read_bytes()
        if stored[:_DIGEST_BYTES] == _checksum(key, payload := stored[_DIGEST_BYTES:]):
            with suppress(OSError):
                path.touch()
            return payload
    payload = make()
    with suppress(OSError):
        _store(_folder(), key, _checksum(key, payload) + payload)
    return payload


def _store(folder: Path, key: str, content: bytes) -> None:
    unfinished = folder / f"{key}.{os.urandom(8).hex()}"
    try:
        unfinished.write_bytes(content)
        unfinished.replace(folder / key)
    finally:
        unfinished.unlink(missing_ok=True)
    # Ours are the names that begin with a key. The least recently used go first.
    entries = [(entry.stat(), entry) for entry in folder.glob("[0-9a-f]" * len(key) + "*")]
    total = 0
    for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
        total += status.st_size
        if total > MOST_BYTES:
            entry.unlink(missing_ok=True)
