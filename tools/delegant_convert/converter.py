"""The converter as programs written for `tf.lite` expect it."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from delegant import Model, write_model
from delegant_convert import graphviz
from delegant_convert.editing import Program, shapes
from delegant_convert.errors import ConverterError
from delegant_convert.lowering.ruleset import Rules
from delegant_convert.lowering.walk import lower
from delegant_convert.options import Options
from delegant_convert.passes.loops import Unrolling
from delegant_convert.passes.pipeline import run_passes
from delegant_convert.quantization import Settings, quantize_model
from delegant_convert.sources import functions, graph_defs, keras_models, saved_models
from delegant_convert.sources.graph import Entry
from delegant_convert.sources.graph_defs import InputShapes

PathLike = str | os.PathLike[str]


class TFLiteConverter(Options):
    """Make one with a `from_...` method, set its attributes, and call `convert`."""

    def __init__(
        self, entries: list[Entry], input_shapes: InputShapes | None = None, owner: object = None
    ) -> None:
        super().__init__()
        graph_defs.apply_shapes(entries, input_shapes)
        self._entries = entries
        self._owner = owner  # TensorFlow frees a variable with the last Python object that holds it.
        self.rules = Rules()  # For this converter alone. They come before the built-in ones.
        self.progress: Callable[..., None] = lambda count=1, description=None, total=None: None

    @classmethod
    def from_session(cls, sess: Any, input_tensors: Sequence[Any], output_tensors: Sequence[Any]) -> Self:
        names = ([tensor.name for tensor in side] for side in (input_tensors, output_tensors))
        return cls([graph_defs.session_entry(sess, *names)])

    @classmethod
    def from_graph_def(
        cls,
        graph_def: Any,
        input_arrays: Sequence[str] | None = None,
        output_arrays: Sequence[str] | None = None,
        input_shapes: InputShapes | None = None,
    ) -> Self:
        """By default, the outputs are the nodes that nothing uses, and the inputs are their placeholders."""
        return cls([graph_defs.graph_entry(graph_def, input_arrays, output_arrays)], input_shapes)

    @classmethod
    def from_frozen_graph(
        cls,
        graph_def_file: PathLike,
        input_arrays: Sequence[str] | None = None,
        output_arrays: Sequence[str] | None = None,
        input_shapes: InputShapes | None = None,
    ) -> Self:
        return cls.from_graph_def(
            graph_defs.read_graph_def(graph_def_file), input_arrays, output_arrays, input_shapes
        )

    @classmethod
    def from_saved_model(
        cls,
        saved_model_dir: PathLike,
        input_arrays: Sequence[str] | None = None,
        input_shapes: InputShapes | None = None,
        output_arrays: Sequence[str] | None = None,
        tag_set: Iterable[str] | None = None,
        signature_key: str | None = None,
        *,
        signature_keys: Sequence[str] | None = None,
        tags: Iterable[str] | None = None,
    ) -> Self:
        """Takes the arguments of both versions of `tf.lite`. By default, every signature is kept."""
        keys = signature_keys or ([signature_key] if signature_key else None)
        entries, owner = saved_models.saved_model_entries(
            saved_model_dir, input_arrays, output_arrays, tags or tag_set, keys
        )
        return cls(entries, input_shapes, owner)

    @classmethod
    def from_keras_model(cls, model: Any, input_shapes: InputShapes | None = None) -> Self:
        return cls([keras_models.keras_entry(model, input_shapes)], owner=model)

    @classmethod
    def from_keras_model_file(
        cls,
        model_file: PathLike,
        input_shapes: InputShapes | None = None,
        *,
        input_arrays: Sequence[str] | None = None,
        output_arrays: Sequence[str] | None = None,
        custom_objects: Mapping[str, Any] | None = None,
    ) -> Self:
        converter = cls.from_keras_model(
            keras_models.load_keras_model(model_file, custom_objects), input_shapes
        )
        converter._entries[0].select(input_arrays, output_arrays)
        return converter

    @classmethod
    def from_concrete_functions(cls, funcs: Sequence[Any], trackable_obj: object = None) -> Self:
        owners = [trackable_obj, *(function.variables for function in functions.keyed(funcs).values())]
        return cls(functions.function_entries(functions.keyed(funcs)), owner=owners)

    def configure(self, **settings: Any) -> Self:
        """Sets several attributes, and refuses a name that is not a setting."""
        if unknown := [name for name in settings if name.startswith("_") or name not in vars(self)]:
            raise TypeError(f"The converter has no setting {unknown[0]!r}.")
        vars(self).update(settings)
        return self

    def get_input_arrays(self) -> list[str]:
        return [input.name for input in self._entries[0].inputs]

    def convert(self) -> bytes:
        """The .tflite file. The same model and settings always give the same bytes."""
        inputs = [input for entry in self._entries for input in entry.inputs]
        settings = self.quantizer_settings([input.name for input in inputs if input.type == "FLOAT32"])
        self._dump("000_source", lambda: graphviz.draw_source(self._entries))
        self.progress(0, "Lowering")
        unrolling = _unrolling(settings or {})
        program = lower(self._entries, self.rules, self.allow_custom_ops, unrolling)
        self.progress(0, "Optimizing")
        for number, name in enumerate(run_passes(program, unrolling), 1):
            if self.dump_graphviz_video:
                self._dump(f"{number:03}_{name}", lambda: graphviz.draw_program(program))
        _check(program)
        model = program.to_model()
        if settings:
            model = self._quantized(model, settings)
        self._dump("converted", lambda: graphviz.draw_program(Program.of(model)))
        return write_model(model)

    def _quantized(self, model: Model, settings: dict[str, Any]) -> Model:
        was_trained_for_it = any(node.op == "FAKE_QUANT" for graph in model.subgraphs for node in graph.nodes)
        has_ranges = was_trained_for_it or settings.get("default_range") or settings.get("input_stats")
        if settings.get("dataset", ()) is None and not has_ranges:
            raise ValueError("representative_dataset is required for full integer quantization.")
        self.progress(0, "Quantizing")
        return quantize_model(model, Settings(**settings, progress=self.progress))

    def _dump(self, name: str, draw: Callable[[], str]) -> None:
        if self.dump_graphviz_dir:
            Path(self.dump_graphviz_dir).mkdir(parents=True, exist_ok=True)
            Path(self.dump_graphviz_dir, f"{name}.dot").write_text(draw(), encoding="utf-8")


def _unrolling(settings: Mapping[str, Any]) -> Unrolling:
    """A loop carries its state in float. That is the more exact, where the user does not forbid it."""
    if "integer_only" not in settings:
        return Unrolling.WHERE_FASTER
    is_integer = settings["integer_only"] or settings["mode"] == "uint8"
    return Unrolling.WHERE_POSSIBLE if is_integer else Unrolling.NEVER


def _check(program: Program) -> None:
    """Refuses now what a runtime would refuse later."""
    problems: dict[str, str] = {}
    for draft in program.drafts:
        for op in draft.ops:
            try:
                shapes.check(op)
            except ValueError as error:
                problems.setdefault(op.name, f"  {op}: {error}")
    if problems:
        raise ConverterError(
            "\n".join(["The format's ops cannot do what the model asks:", *problems.values()])
        )


def toco_convert_graph_def(
    input_data: Any,
    input_arrays_with_shape: Sequence[tuple[str, Sequence[int | None]]],
    output_arrays: Sequence[str],
    *,
    quantized_input_stats: Sequence[tuple[float, float]] | None = None,
    **settings: Any,
) -> bytes:
    """Converts a GraphDef. The stats are in the inputs' order; `settings` are a converter's attributes."""
    sizes = dict(input_arrays_with_shape)
    converter = TFLiteConverter.from_graph_def(input_data, list(sizes), output_arrays, sizes)
    if quantized_input_stats and len(quantized_input_stats) != len(sizes):
        raise ValueError(
            f"There are {len(sizes)} inputs, and quantized_input_stats has {len(quantized_input_stats)}."
        )
    converter.quantized_input_stats = dict(zip(sizes, quantized_input_stats or (), strict=False))
    return converter.configure(**settings).convert()
