"""What a recipe draws a case with."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from delegant import Graph, GraphBuilder, Model, Quantization, Shape, Tensor, dtype_of
from delegant_conformance.case import Case
from delegant_conformance.values import Span, draw, stored_bounds

T = TypeVar("T")

ROUNDS = 3  # The last one is of edge values.
SPAN, POSITIVE = (-4.0, 4.0), (0.25, 4.0)
QUANTIZED = ("UINT8", "INT8", "INT16")


class Sketch:
    """Builds one model at random. A `form` is the activations' type, then the weights' where it differs:
    "int8", "float32-int8" (dynamic range), "int8-int4", "float32-float16".
    """

    def __init__(
        self, op: str, form: str, rng: np.random.Generator, version: int, *, is_large: bool, is_plain: bool
    ) -> None:
        self.op, self.rng, self._version = op, rng, version
        self.is_large = is_large  # Blocks, tiles and threads come into play only on larger tensors.
        self.is_plain = is_plain  # The simplest form of the op, which may be all that a new delegate takes.
        self.type, _, weights = form.upper().partition("-")
        self.weight_type = weights or ("INT8" if self.type == "INT16" else self.type)
        self.is_quantized = self.type in QUANTIZED  # A recipe clears this for ops on bare integers.
        self.builder = GraphBuilder()
        self.bodies: list[Graph] = []
        self._feeds: list[list[np.ndarray]] = []

    def pick(self, *choices: T) -> T:
        return choices[self.rng.integers(len(choices))]

    def chance(self, share: float = 0.5) -> bool:
        return bool(self.rng.random() < share)

    def twist(self, share: float) -> bool:
        """Whether to depart from the op's usual form, which a plain case does only if it must."""
        return self.chance(share) and (share == 1 or not self.is_plain)

    def size(self, low: int = 1, high: int = 5) -> int:
        return int(self.rng.integers(low, high + 1))

    def channels(self) -> int:
        """Below, at and past the usual vector widths, and now and then past a whole tile of registers."""
        if self.chance(0.06):
            return self.pick(96, 130, 259)
        return self.pick(1, 2, 3, 4, 5, 8, 13, 16, 17, 24, 32, 35, 64, 67)

    def shape(self, low: int = 1, high: int = 4) -> Shape:
        """Of a rank from `low` to `high`."""
        rank = self.size(low, high)
        return (*(self.size() for _ in range(rank - 1)), self.channels())[:rank]

    def bulk(self, low: int = 1, high: int = 4) -> Shape:
        """A shape for an op whose work is in step with its size. A large one has 10,000 to 20,000 items."""
        if not self.is_large:
            return self.shape(low, high)
        first, *rest = self.shape(1, 3)
        return (self.size(10_000, 20_000) // math.prod(rest) + first, *rest)

    def image(self, low: int = 1, high: int = 12) -> Shape:
        return (self.pick(1, 1, 2, 3), self.size(low, high), self.size(low, high), self.channels())

    def axis(self, rank: int) -> int:
        return self.size(-rank, rank - 1)

    def activation(self) -> dict[str, Any]:
        chosen = self.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")
        return {"fused_activation_function": "NONE" if self.is_plain else chosen}

    def quantization(self, span: Span, type: str | None = None) -> Quantization | None:
        """A scale and zero point that cover about `span`, where the type takes them."""
        type = type or self.type
        if type not in QUANTIZED or (type == self.type and not self.is_quantized):
            return None
        low, high = (end * self.rng.uniform(0.6, 1.0) for end in (min(span[0], 0), max(span[1], 0)))
        if type == "INT16":
            return Quantization.of(max(-low, high) / 32767)
        scale = (high - low) / 255
        return Quantization.of(scale, stored_bounds(type)[0] - round(low / scale))

    def fed(
        self, rounds: Sequence[np.ndarray], type: str, quantization: Quantization | None = None
    ) -> Tensor:
        self._feeds.append(list(rounds))
        return self.builder.input(rounds[0].shape, type, quantization)

    def input(
        self, shape: Shape, span: Span = SPAN, type: str | None = None, like: Tensor | None = None
    ) -> Tensor:
        """`like` lends its scale and zero point."""
        type = type or self.type
        quantization = like.quantization if like else self.quantization(span, type)
        rounds = [draw(self.rng, shape, type, span, quantization, n == ROUNDS - 1) for n in range(ROUNDS)]
        return self.fed(rounds, type, quantization)

    def constant(
        self, shape: Shape, span: Span = SPAN, type: str | None = None, like: Tensor | None = None
    ) -> Tensor:
        type = type or self.type
        quantization = like.quantization if like else self.quantization(span, type)
        return self.builder.constant(draw(self.rng, shape, type, span, quantization), type, quantization)

    def operand(self, shape: Shape, span: Span = SPAN, like: Tensor | None = None) -> Tensor:
        return (self.input if self.is_plain or self.chance() else self.constant)(shape, span, like=like)

    def fixed(self, values: ArrayLike, type: str = "INT32", fed: float = 0.15) -> Tensor:
        """Values that are usually a constant, and by a chance of `fed` an input."""
        array = np.asarray(values, dtype_of(type))
        return self.fed([array] * ROUNDS, type) if self.twist(fed) else self.builder.constant(array, type)

    def indices(
        self, shape: Shape, limit: int | Sequence[int], type: str = "INT32", fed: float = 0.5
    ) -> Tensor:
        rounds = [np.asarray(self.rng.integers(0, limit, shape), dtype_of(type)) for _ in range(ROUNDS)]
        return self.fed(rounds, type) if self.chance(fed) else self.builder.constant(rounds[0])

    def variable(self, shape: Shape, type: str = "FLOAT32", quantization: Any = None) -> Tensor:
        return self.builder.tensor(shape, type, quantization, is_variable=True)

    def weights(self, shape: Shape, terms: int, axis: int | None = None, fed: float = 0.0) -> Tensor:
        """Weights that keep a sum of `terms` products about as large as its inputs. Where there is an
        `axis`, it usually has a scale for each channel.
        """
        bound, type = float(np.sqrt(2 / terms)), self.weight_type
        if type == "FLOAT16" and self.type == "FLOAT32":
            return self.builder.op("DEQUANTIZE", self.constant(shape, (-bound, bound), type), dtype="FLOAT32")
        if type not in ("INT8", "INT4"):
            return (self.input if self.twist(fed) else self.constant)(shape, (-bound, bound), type)
        largest = stored_bounds(type)[1]
        count = shape[axis] if axis is not None and self.chance(0.8) else 1
        scales = bound / largest * self.rng.uniform(0.5, 1.5, count)
        quantization = Quantization.of(scales, 0, axis if axis and count > 1 else 0)
        values = self.rng.integers(-largest, largest + 1, shape, np.int8)
        if type == "INT8" and self.twist(fed):
            return self.fed([np.roll(values, n) for n in range(ROUNDS)], type, quantization)
        return self.builder.constant(values, type, quantization)

    def bias(self, x: Tensor, weights: Tensor, count: int) -> Tensor:
        real = self.rng.uniform(-1, 1, count)
        if not (x.quantization and weights.quantization):
            return self.builder.constant(real.astype(x.dtype))
        scales = x.quantization.scales.astype(float) * weights.quantization.scales
        type = "INT64" if x.type == "INT16" else "INT32"
        return self.builder.constant(np.round(real / scales), type, Quantization.of(scales))

    def apply(
        self,
        *inputs: Any,
        op: str | None = None,
        like: Tensor | None = None,
        span: Span | None = None,
        type: str | None = None,
        quantization: Any = None,
        shape: Shape | None = None,
        **options: Any,
    ) -> Tensor:
        """Adds a node. Its output is as `like` or the first input, unless it has a `span` or a `type`."""
        like = like or inputs[0]
        if quantization is None and span:
            quantization = self.quantization(span, type or like.type)
        elif quantization is None and not type:
            quantization = like.quantization
        output = self.builder.tensor(like.shape if shape is None else shape, type or like.type, quantization)
        return self.node(inputs, [output], op, **options)[0]

    def node(
        self, inputs: Sequence[Any], outputs: Sequence[Tensor | str], op: str | None = None, **options: Any
    ) -> list[Tensor]:
        """Adds a node with any number of outputs, for each of which a type is enough."""
        written = [self.builder.tensor((1,), each) if isinstance(each, str) else each for each in outputs]
        intermediates = options.pop("intermediates", ())
        version = self._version if op in (None, self.op) else 1
        self.builder.node(
            op or self.op, inputs, written, options, version=version, intermediates=intermediates
        )
        return written

    def copies(self, tensor: Tensor, count: int) -> list[Tensor]:
        return [self.builder.tensor(tensor.shape, tensor.type, tensor.quantization) for _ in range(count)]

    def body(self, like: Sequence[Tensor], build: Callable[..., Sequence[Tensor]]) -> int:
        """Adds a subgraph whose outputs are `build(builder, *inputs)`, and gives its index."""
        builder = GraphBuilder(len(self.bodies) + 1, "body")
        inputs = [builder.input(tensor.shape, tensor.type, tensor.quantization) for tensor in like]
        self.bodies.append(builder.graph(*build(builder, *inputs)))
        return len(self.bodies)

    def case(self, name: str, outputs: Sequence[Tensor], is_network: bool) -> Case:
        model = Model((self.builder.graph(*outputs), *self.bodies))
        return Case(name, model, [[feed[n] for feed in self._feeds] for n in range(ROUNDS)], is_network)
