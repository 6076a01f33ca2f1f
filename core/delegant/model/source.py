"""Gets a model from a file or from bytes, once for all who use it at the same time."""

import mmap
import os
from collections.abc import Hashable
from weakref import WeakKeyDictionary, WeakValueDictionary

from delegant.model.flatbuffer import IDENTIFIER
from delegant.model.graph import Model
from delegant.model.reader import Reader

# A smaller file is read, so that overwriting it cannot crash a process that is using it.
_MAP_FROM_BYTES = 256 << 20

_LOOKALIKES = {
    (b"version https://git-lfs",): "a Git LFS pointer; fetch the model with `git lfs pull`",
    (b"/annex/objects/", b"../.git/annex/"): "a git-annex pointer; fetch the model with `git annex get`",
    (b"<!doctype", b"<html", b"<head", b"<!--"): "an HTML web page; download the raw file instead",
    (b"<",): "an XML or HTML page, perhaps a server's error; download the raw file instead",
    (b"pk\x03\x04", b"pk\x05\x06"): "a zip archive; unpack it, or convert it if it is a .keras file",
    (b"\x1f\x8b",): "a gzip archive; unpack it",
    (b"\x89hdf",): "an HDF5 file; convert the Keras model first",
    (b"gguf",): "a GGUF file, which is another format",
    (b"litertlm",): "a LiteRT-LM bundle; extract the .tflite model from it",
    (b"\x89png", b"\xff\xd8\xff"): "an image",
    (b'{"', b"{\n", b"{\r", b"{ "): "JSON text",
}

_models: WeakValueDictionary[Hashable, Model] = WeakValueDictionary()
_contents: WeakKeyDictionary[Model, bytes | mmap.mmap] = WeakKeyDictionary()


def read_model(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> Model:
    """The model in a file or in bytes. Its constants are read-only views of those bytes."""
    if not isinstance(source, str | os.PathLike):
        return _from_bytes(source if isinstance(source, bytes) else memoryview(source).tobytes(), "it")
    name = os.fspath(source)
    try:
        with open(name, "rb") as file:
            if (status := os.fstat(file.fileno())).st_size < _MAP_FROM_BYTES:
                return _from_bytes(file.read(), f"'{name}'")
            key = status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
            return _models.get(key) or _parse(
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), key, f"'{name}'"
            )
    except OSError as error:
        raise ValueError(f"Could not open '{name}': {error.strerror}.") from None


def _from_bytes(content: bytes, name: str) -> Model:
    key = len(content), content[:: len(content) // 1024 + 1]
    model = _models.get(key)
    return model if model and _contents[model] == content else _parse(content, key, name)


def _parse(content: bytes | mmap.mmap, key: Hashable, name: str) -> Model:
    try:
        if content[4:8] != IDENTIFIER:
            raise ValueError(f"{name} {_appearance(content[:512])}")
        model = Reader(memoryview(content)).model()
    except ValueError as error:
        advice = " It may be cut short or damaged; get it again." if content[4:8] == IDENTIFIER else ""
        raise ValueError(f"The model is not a valid Flatbuffer buffer: {error}.{advice}") from None
    _contents[model] = content
    _models[key] = model
    return model


def _appearance(head: bytes) -> str:
    if not head:
        return "is empty"
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    for prefixes, appearance in _LOOKALIKES.items():
        if start.startswith(prefixes):
            return f"seems to be {appearance}"
    if len(head) < 8:
        return f"has only {len(head)} bytes"
    if head.isascii() and b"\0" not in head:
        return f"seems to be text that begins {head[:40].decode()!r}"
    return "lacks the identifier TFL3, so it is not a .tflite file"
