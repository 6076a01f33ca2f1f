"""Decodes a custom op's options, which are usually a FlexBuffer map."""

from typing import Any

_MAX_DEPTH = 32


def decode_options(raw: bytes) -> dict[str, Any]:
    """The map, or an empty one. An op may store anything else there, and then reads `raw_options`."""
    if not raw:
        return {}
    from flatbuffers import flexbuffers

    # Offsets may form cycles or reach the same data many times over, and the library would follow them all.
    budget = 4096 + 16 * len(raw)

    def spend(amount: int) -> None:
        nonlocal budget
        if (budget := budget - amount - 1) < 0:
            raise ValueError("the options overlap")

    def decode(item: Any, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError("the options nest too deeply")
        if item.IsMap:
            entries = item.AsMap
            spend(len(entries))
            keys, values = entries.Keys, entries.Values
            return {decode(keys[i], depth + 1): decode(values[i], depth + 1) for i in range(len(entries))}
        if item.IsVector:
            spend(len(elements := item.AsVector))
            return [decode(elements[i], depth + 1) for i in range(len(elements))]
        if item.IsTypedVector:
            spend(len(elements := item.AsTypedVector))
            if len(elements) and (elements[0].IsKey or elements[0].IsString):
                return [decode(elements[i], depth + 1) for i in range(len(elements))]
        value = item.Value
        spend(len(value) // 8 if isinstance(value, str | bytes | bytearray) else 0)
        return bytes(value) if isinstance(value, bytearray) else value

    try:
        root = flexbuffers.GetRoot(raw)
        return decode(root, 0) if root.IsMap else {}
    except Exception:
        return {}
