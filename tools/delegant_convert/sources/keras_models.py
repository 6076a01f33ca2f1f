"""Keras 2 and Keras 3 models. Each is traced once, and never saved on the way."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from delegant_convert.sources.functions import DEFAULT_KEY, function_entries
from delegant_convert.sources.graph import Entry
from delegant_convert.sources.graph_defs import InputShapes, check_shape_names, plain_name, sizes_of
from delegant_convert.sources.tensorflow import eagerly, require, tensorflow


def load_keras_model(path: str | os.PathLike[str], custom_objects: Mapping[str, Any] | None = None) -> Any:
    """Loads a file with the generation of Keras that wrote it."""
    if os.path.isdir(path):
        raise IsADirectoryError(f"'{path}' is a folder. If it is a SavedModel, use from_saved_model.")
    if not os.path.isfile(path):
        raise FileNotFoundError(f"File '{path}' does not exist.")
    tensorflow()
    try:
        suffix, version = _format_of(path)
        keras = require("keras" if version[:1] in ("3", b"3") else "tf_keras")
        with eagerly(), tempfile.TemporaryDirectory() as folder:
            # Keras goes by a file's name and not by its content.
            named = path if os.fspath(path).endswith(suffix) else shutil.copy(path, f"{folder}/model{suffix}")
            return keras.models.load_model(os.fspath(named), custom_objects=custom_objects, compile=False)
    except PermissionError:
        raise
    except (OSError, KeyError, zipfile.BadZipFile, json.JSONDecodeError) as error:
        raise ValueError(
            f"'{path}' is not a whole Keras model in the .keras or the .h5 format: {error}"
        ) from error
    except TypeError as error:  # How Keras reports a layer class that it does not know.
        cause: BaseException = error
        while isinstance(cause.__context__, TypeError):
            cause = cause.__context__
        reason = str(cause).partition("Full object config")[0].strip()
        raise ValueError(f"Keras could not load '{path}': {reason}") from error


def _format_of(path: str | os.PathLike[str]) -> tuple[str, str | bytes]:
    """The suffix that the file should have, and the version of Keras that wrote it."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if damaged := archive.testzip():  # Keras seeks in the weights, which skips their checksum.
                raise zipfile.BadZipFile(f"{damaged} is damaged")
            return ".keras", json.loads(archive.read("metadata.json"))["keras_version"]
    with require("h5py").File(path, "r") as file:
        if "model_config" not in file.attrs:
            raise ValueError(f"'{path}' holds only weights. Save the whole model, with `model.save`.")
        return ".h5", file.attrs["keras_version"]


def keras_entry(model: Any, input_shapes: InputShapes | None = None) -> Entry:
    tf = tensorflow()
    if not hasattr(model, "layers"):
        raise ValueError(f"Expected a Keras model, not {type(model).__name__}.")
    is_third = hasattr(model, "stateless_call")
    if is_third and (backend := require("keras").backend.backend()) != "tensorflow":
        raise ValueError(f"Keras is using its {backend} backend. Set KERAS_BACKEND=tensorflow to convert.")
    structure = _declared_inputs(model)
    declared = tf.nest.flatten(structure)
    names = [plain_name(item.name or f"input_{place + 1}") for place, item in enumerate(declared)]
    if is_third and type(model).__name__ == "Sequential" and names[0].startswith("keras_tensor"):
        names = [model._layers[0].name]
    shapes = check_shape_names(input_shapes or {}, names)
    specs = [
        _spec(shapes.get(name, sizes_of(item.shape)), item.dtype)
        for name, item in zip(names, declared, strict=True)
    ]

    def serve(*inputs: Any) -> Any:
        return model(tf.nest.pack_sequence_as(structure, inputs), training=False)

    with eagerly():
        try:
            function = tf.function(serve, autograph=False).get_concrete_function(*specs)
        except tf.errors.OperatorNotAllowedInGraphError:
            # AutoGraph makes tracing much slower, and only Python control flow on tensors needs it.
            function = tf.function(serve).get_concrete_function(*specs)
    (entry,) = function_entries({DEFAULT_KEY: function})
    entry.inputs = [replace(input, name=name) for input, name in zip(entry.inputs, names, strict=True)]
    entry.input_keys = names
    _name_outputs(entry, model, is_third, isinstance(function.structured_outputs, Mapping))
    return entry


def _spec(sizes: Any, dtype: Any) -> Any:
    return tensorflow().TensorSpec(sizes and [None if size < 0 else size for size in sizes], dtype)


def _declared_inputs(model: Any) -> Any:
    """The model's argument, with something that has a name, a shape and a dtype in place of each tensor."""
    if getattr(model, "inputs", None):
        graph = getattr(model, "_functional", None) or model
        structure = getattr(graph, "_inputs_struct", None)
        structure = getattr(graph, "_nested_inputs", None) if structure is None else structure
        structure = model.inputs if structure is None else structure
        return structure[0] if isinstance(structure, list | tuple) and len(structure) == 1 else structure
    if hasattr(model, "save_spec") and (saved := model.save_spec()):
        return saved[0][0]
    if shapes := getattr(model, "_build_shapes_dict", None):
        return _specs_like(next(iter(shapes.values())))
    raise ValueError(
        "The Keras model's input shapes are not known. Build it, or call it once, before converting."
    )


def _specs_like(shapes: Any) -> Any:
    if isinstance(shapes, Mapping):
        return {key: _specs_like(value) for key, value in shapes.items()}
    if all(size is None or isinstance(size, int) for size in shapes):
        return tensorflow().TensorSpec([None, *shapes[1:]])
    return [_specs_like(shape) for shape in shapes]


def _name_outputs(entry: Entry, model: Any, is_third: bool, has_keys: bool) -> None:
    graph = getattr(model, "_functional", None) or model
    layers = list(getattr(graph, "output_names", None) or ())
    if not has_keys and len(set(layers)) == len(entry.outputs):
        entry.output_keys = layers
    # Keras 3 numbers its tensors afresh at each load, so there the layers' names stand in for them.
    tensors = (
        []
        if is_third
        else [plain_name(tensor.name or "") for tensor in getattr(model, "outputs", None) or ()]
    )
    names = tensors if len(set(tensors) - {""}) == len(entry.outputs) else entry.output_keys
    entry.outputs = [(name, port) for name, (_, port) in zip(names, entry.outputs, strict=True)]
