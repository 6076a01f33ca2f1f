"""What the user asks of the quantizer."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import DTypeLike

from delegant import Registerer, type_of

MODES = ("dynamic", "float16", "int8", "int16x8", "uint8")
Dataset = Iterable[Any] | Callable[[], Iterable[Any]]

_ACTIVATION_TYPES = {"int8": "INT8", "int16x8": "INT16", "uint8": "UINT8"}


def _silent(count: int = 1, description: str | None = None, total: int | None = None) -> None:
    pass


@dataclass(frozen=True)
class Settings:
    """docs/quantization.md describes each of these."""

    mode: str
    dataset: Dataset | None = None
    input_range: tuple[float, float] | None = None
    input_type: DTypeLike | None = None
    output_type: DTypeLike | None = None
    integer_only: bool = False
    input_stats: Mapping[str, tuple[float, float]] | None = None
    default_range: tuple[float, float] | None = None
    keep_float: Sequence[str | int] = ()
    progress: Callable[..., None] = _silent
    registerers: Sequence[Registerer] = ()

    def __post_init__(self) -> None:
        if self.mode not in MODES:
            raise ValueError(f"There is no mode {self.mode!r}. The modes are: {', '.join(MODES)}.")
        for name in ("input_range", "default_range"):
            pair = getattr(self, name)
            if pair is not None and not (len(pair) == 2 and -math.inf < pair[0] < pair[1] < math.inf):
                raise ValueError(f"{name} must be two finite numbers, the lower first, and not {pair}.")
        for name, (mean, std) in (self.input_stats or {}).items():
            if not (math.isfinite(mean) and 0 < std < math.inf):
                raise ValueError(f"The stats of input {name!r} need a finite mean and a positive std.")
        if self.activation_type == "FLOAT32":
            for name in ("input_range", "input_stats", "default_range", "integer_only"):
                if getattr(self, name) not in (None, False):
                    raise ValueError(f"Mode {self.mode!r} keeps activations in float, so it takes no {name}.")
        allowed = ["INT8", "UINT8"] if "INT8" in self.activation_type else [self.activation_type]
        allowed = list(dict.fromkeys(["FLOAT32", *allowed]))
        for side, type in (("input", self.stored_input_type), ("output", self.stored_output_type)):
            if type not in allowed:
                choices = " or ".join(allowed).lower()
                raise ValueError(f"In mode {self.mode!r} the {side} type is {choices}, not {type.lower()}.")

    @property
    def activation_type(self) -> str:
        return _ACTIVATION_TYPES.get(self.mode, "FLOAT32")

    @property
    def knows_only_inputs(self) -> bool:
        """Whether nothing but the inputs' range was given, so that most ranges stay unknown."""
        return self.input_range is not None and self.dataset is None and self.default_range is None

    @property
    def stored_input_type(self) -> str:
        if self.input_type is not None:
            return type_of(self.input_type)
        is_stated = self.input_range is not None or self.input_stats
        return self.activation_type if is_stated or self.mode == "uint8" else "FLOAT32"

    @property
    def stored_output_type(self) -> str:
        if self.output_type is not None:
            return type_of(self.output_type)
        return "UINT8" if self.mode == "uint8" and not self.knows_only_inputs else "FLOAT32"
