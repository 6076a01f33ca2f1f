"""The settings of `tf.lite`'s converter, and what they ask of the quantizer."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from delegant_convert import constants
from delegant_convert.sources.graph_defs import plain_name


class Optimize(Enum):
    DEFAULT = "DEFAULT"
    OPTIMIZE_FOR_SIZE = "OPTIMIZE_FOR_SIZE"  # These two mean the same as DEFAULT.
    OPTIMIZE_FOR_LATENCY = "OPTIMIZE_FOR_LATENCY"


class OpsSet(Enum):
    TFLITE_BUILTINS = "TFLITE_BUILTINS"
    SELECT_TF_OPS = "SELECT_TF_OPS"  # Accepted, but no TensorFlow op is ever written.
    TFLITE_BUILTINS_INT8 = "TFLITE_BUILTINS_INT8"
    EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 = (
        "EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8"
    )


@dataclass
class TargetSpec:
    supported_ops: Iterable[OpsSet] = field(default_factory=lambda: {OpsSet.TFLITE_BUILTINS})
    supported_types: Iterable[Any] = field(default_factory=list)


@dataclass
class RepresentativeDataset:
    input_gen: Callable[[], Iterable[Any]]


def _members(kind: type[Enum], given: Any) -> set[Any]:
    """Takes TensorFlow's own members too, and one member in place of a list."""
    items = [given] if isinstance(given, Enum | str) else given or ()
    return {kind(getattr(item, "value", item)) for item in items}


def _dtype(given: Any) -> np.dtype:
    dtype: np.dtype = np.dtype(getattr(given, "as_numpy_dtype", given))
    return dtype


class Options:
    """The attributes that a program sets on a converter before it calls `convert`."""

    def __init__(self) -> None:
        self.optimizations: Iterable[Optimize] = []
        self.representative_dataset: Any = None
        self.target_spec = TargetSpec()
        self.inference_type: Any = constants.FLOAT
        self.inference_input_type: Any = None
        self.inference_output_type: Any = None
        self.quantized_input_stats: Mapping[str, tuple[float, float]] = {}
        self.default_ranges_stats: tuple[float, float] | None = None
        self.post_training_quantize = False  # The oldest spelling of `optimizations`.
        self.keep_float: Sequence[str] = ()
        self.allow_custom_ops = False
        self.dump_graphviz_dir: Any = None
        self.dump_graphviz_video = False

    def quantizer_settings(self, float_inputs: Sequence[str]) -> dict[str, Any] | None:
        """The arguments of the quantizer's `Settings`, or None for a float model."""
        sets, dataset = _members(OpsSet, self.target_spec.supported_ops), self.representative_dataset
        mode = self._mode(sets)
        ends = {"input_type": self.inference_input_type, "output_type": self.inference_output_type}
        ends = {name: _dtype(type) for name, type in ends.items() if type is not None}
        if mode in (None, "dynamic", "float16"):
            if any(type != np.float32 for type in ends.values()):
                raise ValueError(
                    "inference_input_type and inference_output_type must be float32 unless the activations "
                    "are quantized. Set optimizations and a representative_dataset."
                )
            return mode and {"mode": mode, "keep_float": tuple(self.keep_float)}  # type: ignore[return-value]
        settings = {
            "mode": mode,
            "dataset": getattr(dataset, "input_gen", dataset),
            "integer_only": bool(sets) and not sets & {OpsSet.TFLITE_BUILTINS, OpsSet.SELECT_TF_OPS},
            "default_range": self.default_ranges_stats,
            "keep_float": tuple(self.keep_float),
        }
        stats = {plain_name(name): pair for name, pair in self.quantized_input_stats.items()}
        if (throughout := _dtype(self.inference_type)) != np.float32:
            ends = {"input_type": throughout, "output_type": throughout} | ends
            if dataset is None and (missing := [name for name in float_inputs if name not in stats]):
                raise ValueError(
                    f"Quantization input stats are not available for input tensors '{','.join(missing)}'."
                )
        return settings | ends | {"input_stats": stats or None}

    def _mode(self, sets: set[OpsSet]) -> str | None:
        types = {_dtype(type).name for type in self.target_spec.supported_types or ()}
        if unknown := types - {"float32", "float16", "int8", "int16"}:
            raise ValueError(f"target_spec.supported_types cannot hold {min(unknown)}.")
        if (throughout := _dtype(self.inference_type).name) != "float32":
            if throughout not in ("uint8", "int8"):
                raise ValueError(f"inference_type must be float32, uint8 or int8, not {throughout}.")
            return throughout
        is_optimized = bool(_members(Optimize, self.optimizations) or self.post_training_quantize)
        is_wide = OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8 in sets
        if is_wide or OpsSet.TFLITE_BUILTINS_INT8 in sets or (is_optimized and "int8" in types):
            if "float16" in types:
                raise ValueError("An integer ops set cannot be combined with float16 in supported_types.")
            return "int16x8" if is_wide else "int8"
        if not is_optimized:
            return None
        return (
            "float16" if "float16" in types else "dynamic" if self.representative_dataset is None else "int8"
        )
