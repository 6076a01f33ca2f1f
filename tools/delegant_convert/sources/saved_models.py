"""SavedModel folders, of version 1 and 2."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from delegant_convert.sources.functions import DEFAULT_KEY, function_entries
from delegant_convert.sources.graph import Entry
from delegant_convert.sources.graph_defs import plain_name, session_entry
from delegant_convert.sources.tensorflow import eagerly, require, tensorflow


def saved_model_entries(
    folder: str | os.PathLike[str],
    input_names: Sequence[str] | None,
    output_names: Sequence[str] | None,
    tags: Iterable[str] | None,
    keys: Sequence[str] | None,
) -> tuple[list[Entry], object]:
    """The entries, and an object that owns their variables."""
    tf, path = tensorflow(), os.fspath(folder)
    if not any(Path(path, name).is_file() for name in ("saved_model.pb", "saved_model.pbtxt")):
        raise FileNotFoundError(f"'{path}' is not a SavedModel: it has no saved_model.pb.")
    saved = require("tensorflow.python.saved_model.loader_impl").parse_saved_model(path)
    offered = {frozenset(graph.meta_info_def.tags): graph for graph in saved.meta_graphs}
    wanted = frozenset(tags or (next(iter(offered)) if len(offered) == 1 else ["serve"]))
    if (graph := offered.get(wanted)) is None:
        raise ValueError(
            f"The SavedModel has no graph tagged {sorted(wanted)}, only {list(map(sorted, offered))}."
        )
    is_cut = bool(input_names or output_names)
    keys = _keys(graph, keys, is_cut, bool(input_names and output_names))
    with eagerly():
        if graph.HasField("object_graph_def"):
            with _loading(path):
                loaded = tf.saved_model.load(path, tags=sorted(wanted))
            entries = function_entries({key: loaded.signatures[key] for key in keys})
            for entry in entries:
                # Each signature is wrapped in a call, whose outputs' names would mean nothing to a user.
                entry.outputs = [
                    (key, port) for key, (_, port) in zip(entry.output_keys, entry.outputs, strict=True)
                ]
                entry.select(input_names, output_names)
            return entries, loaded
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        with _loading(path):
            tf.compat.v1.saved_model.load(session, sorted(wanted), path)
        if not keys:
            return [session_entry(session, sorted(input_names or ()), output_names or ())], None
        signatures = graph.signature_def
        return [
            _session_signature(session, key, signatures[key], input_names, output_names) for key in keys
        ], None


@contextmanager
def _loading(path: str) -> Iterator[None]:
    try:
        yield
    except (tensorflow().errors.OpError, LookupError) as error:
        raise ValueError(f"TensorFlow could not load the SavedModel '{path}': {error}") from error


def _keys(graph: Any, keys: Sequence[str] | None, is_cut: bool, is_fully_named: bool) -> list[str]:
    # The default signature goes first: it is then the subgraph that `Interpreter.invoke` runs.
    offered = sorted(
        (key for key in graph.signature_def if not key.startswith("__saved_model_")),
        key=lambda key: (key != DEFAULT_KEY, key),
    )
    for key in keys or ():
        if key not in offered:
            raise ValueError(f"Invalid signature key '{key}' found. Valid keys are '{','.join(offered)}'.")
    if not offered and (not is_fully_named or graph.HasField("object_graph_def")):
        raise ValueError(
            "The SavedModel has no signatures. Save it with one, or convert a concrete function."
        )
    return list(keys or (offered[:1] if is_cut else offered))


def _session_signature(
    session: Any, key: str, signature: Any, inputs: Sequence[str] | None, outputs: Sequence[str] | None
) -> Entry:
    input_keys, output_keys = (
        {plain_name(side[name].name): name for name in sorted(side)}
        for side in (signature.inputs, signature.outputs)
    )
    entry = session_entry(session, sorted(inputs or input_keys), outputs or sorted(output_keys))
    entry.key = key
    entry.input_keys = [input_keys.get(input.name, input.name) for input in entry.inputs]
    entry.output_keys = [output_keys.get(name, name) for name, _ in entry.outputs]
    return entry
