"""Seeded random graphs. A name, such as "tangle/int8/3", fixes a case entirely.

A tangle reads any earlier tensor any number of times, in any rank, which tries the compiler's fusion and
its reuse of memory. A stack is a few wide layers: enough work for threads, tiles and Winograd. A loop carries
tangles through WHILE, IF and variables.
"""

import numpy as np

from delegant import GraphBuilder, Quantization, Tensor
from delegant_conformance.generated import generate, seeded
from delegant_conformance.recipes import RECIPES
from delegant_conformance.recipes.arithmetic import unary
from delegant_conformance.recipes.layers import convolve, dense
from delegant_conformance.recipes.movement import resized
from delegant_conformance.sketch import SPAN, Sketch
from delegant_conformance.values import stored_bounds

QUANTIZED_FORMS = ("int8", "uint8", "int16")
FORMS = {
    "tangle": ("float32", *QUANTIZED_FORMS, "int32"),
    "stack": ("float32", *QUANTIZED_FORMS, "float32-int8", "float32-float16"),
    "loop": ("float32", "int32"),
}
_MOST_ELEMENTS = 20_000


def _broadcasts(first, second):
    return all(a == b or 1 in (a, b) for a, b in zip(first[::-1], second[::-1], strict=False))


def _combine(s, x, pool):
    thinned = tuple(s.pick(1, size) for size in x.shape)
    y = s.pick(*(t for t in pool if _broadcasts(x.shape, t.shape)))
    y = s.constant(s.pick(thinned, x.shape[-1:], ()), (-1.5, 1.5)) if s.chance(0.25) else y
    op, shape = s.pick("ADD", "SUB", "MUL", "MAXIMUM"), np.broadcast_shapes(x.shape, y.shape)
    x, y = s.pick((x, y), (y, x))
    if op == "MAXIMUM" and x.quantization is y.quantization:
        return s.apply(x, y, op=op, shape=shape)
    options = {} if op == "MUL" else {"pot_scale_int16": False}
    return s.apply(x, y, op=op.replace("MAXIMUM", "ADD"), span=SPAN, shape=shape, **options, **s.activation())


def _function(s, x, pool):
    if s.type == "INT32":
        return s.apply(x, op=s.pick("NEG", "ABS"))
    return unary(s, s.pick("RELU", "RELU6", "TANH", "LOGISTIC", "LEAKY_RELU", "SOFTMAX"), x)


def _choose(s, x, pool):
    if s.type == "FLOAT32":  # A rounding error could change the choice.
        return s.apply(x, x, op="SQUARED_DIFFERENCE")
    y = s.pick(*(t for t in pool if t.shape == x.shape and t.quantization is x.quantization))
    is_less = s.apply(x, s.constant((), like=x), op="LESS", type="BOOL")
    return s.apply(is_less, y, s.constant(x.shape[-1:], like=x), op="SELECT_V2", like=x)


def _requantize(s, x, pool):
    if not s.is_quantized:
        return _function(s, x, pool)
    source = s.pick(x, None) or s.apply(x, op="DEQUANTIZE", type="FLOAT32")
    return s.apply(source, op="QUANTIZE", type=s.type, span=SPAN)


def _reshape(s, x, pool):
    left, shape = x.size, []
    for _ in range(s.size(0, 3)):
        shape.append(s.pick(*(n for n in range(1, min(left, 40) + 1) if left % n == 0)))
        left //= shape[-1]
    return s.apply(x, [*shape, left], op="RESHAPE", shape=(*shape, left))


def _transpose(s, x, pool):
    order = s.rng.permutation(x.rank).tolist()
    return s.apply(x, order, op="TRANSPOSE", shape=tuple(x.shape[axis] for axis in order))


def _slice(s, x, pool):
    spans = []
    for size in x.shape:
        low, high, step = s.size(0, size // 2), s.size(size // 2, size - 1), s.pick(1, 1, 2, 3, -1)
        cut = (low, high + 1, step) if step > 0 else (high - size, low - size - 1, step)
        spans.append(s.pick((0, size, 1), cut))
    shape = tuple(len(range(size)[slice(*span)]) for size, span in zip(x.shape, spans, strict=True))
    return s.apply(x, *map(list, zip(*spans, strict=True)), op="STRIDED_SLICE", shape=shape)


def _split(s, x, pool):
    axis = s.size(0, x.rank - 1)
    count = s.pick(*(n for n in (1, 2, 3) if x.shape[axis] % n == 0))
    shape = resized(x.shape, axis, x.shape[axis] // count)
    parts = [s.builder.tensor(shape, x.type, x.quantization) for _ in range(count)]
    pool += s.node([axis, x], parts, "SPLIT", num_splits=count)[1:]
    return parts[0]


def _concatenate(s, x, pool):
    axis = s.size(0, x.rank - 1)
    alike = [t for t in pool if t.rank == x.rank and t.quantization is x.quantization]
    fitting = [t for t in alike if resized(t.shape, axis, 1) == resized(x.shape, axis, 1)]
    parts = [x, *(s.pick(*fitting) for _ in range(s.size(1, 2)))][:: s.pick(1, -1)]
    shape = resized(x.shape, axis, sum(part.shape[axis] for part in parts))
    return s.apply(*parts, op="CONCATENATION", axis=axis, shape=shape)


def _pad(s, x, pool):
    op = s.pick("PAD", "PAD", "PADV2", "MIRROR_PAD")
    edges = [[s.pick(0, s.size(0, min(2, size - (op == "MIRROR_PAD")))) for _ in "ab"] for size in x.shape]
    if x.rank == 4 and s.chance():
        edges[0] = edges[3] = [0, 0]
    shape = tuple(size + sum(edge) for size, edge in zip(x.shape, edges, strict=True))
    return s.apply(x, edges, *([s.constant((), like=x)] if op == "PADV2" else []), op=op, shape=shape)


def _tile(s, x, pool):
    copies = [s.pick(1, 1, 2, 3) for _ in x.shape]
    return s.apply(x, copies, op="TILE", shape=tuple(np.multiply(x.shape, copies).tolist()))


def _gather(s, x, pool):
    axis, count = s.size(0, x.rank - 1), s.size(1, 9)
    places = s.indices((count,), x.shape[axis], s.pick("INT32", "INT64"), fed=0.5 * (s.op == "tangle"))
    return s.apply(x, places, op="GATHER", axis=axis, shape=resized(x.shape, axis, count))


def _patch(s, x, pool):
    if s.type in ("UINT8", "INT16"):
        return _gather(s, x, pool)
    alike = [t for t in pool if t.rank == x.rank and t.quantization is x.quantization]
    update = s.pick(*(t for t in alike if np.less_equal(t.shape, x.shape).all()))
    starts = s.indices((x.rank,), 4, fed=0.7 * (s.op == "tangle"))
    return s.apply(x, update, starts, op="DYNAMIC_UPDATE_SLICE")


def _reduce(s, x, pool):
    axes = sorted({s.size(0, x.rank - 1) for _ in range(s.size(1, 2))})
    keeps = s.chance(0.7) or len(axes) == x.rank
    shape = tuple(1 if axis in axes else n for axis, n in enumerate(x.shape) if keeps or axis not in axes)
    op = s.pick("REDUCE_MAX", "REDUCE_MIN", "SUM" if s.type == "INT32" else "MEAN")
    return s.apply(x, axes, op=op, keep_dims=keeps, shape=shape)


def _product(s, x, pool):
    if s.type == "INT32":
        return _reduce(s, x, pool)
    fitting = [
        t for t in pool if t.rank > 1 and t.shape[:-2] in ((), x.shape[:-2]) and t.shape[-1] == x.shape[-1]
    ]
    if x.rank > 1 and s.type != "UINT8" and s.chance():
        y = s.pick(*fitting)
        shape = (*x.shape[:-1], y.shape[-2])
        return s.apply(x, y, op="BATCH_MATMUL", adj_y=True, span=(-30, 30), shape=shape)
    units = s.channels()
    return dense(s, x, units, keep_num_dims=True, shape=(*x.shape[:-1], units))


def _slide(s, x, op, depth, sizes=(1, 2, 3, 3, 3, 5)):
    taps = (side := s.pick(*sizes), s.pick(side, side, side, s.size(1, 3)))
    dilation, stride = s.pick((1, 1), (1, 1), (1, 1), (1, 2), (2, 1), (3, 2))
    options, dilation = {"stride_h": stride, "stride_w": stride}, 1 if "POOL" in op else dilation
    reach = [(count - 1) * dilation + 1 for count in taps]
    is_valid = np.less_equal(reach, x.shape[1:3]).all() and s.chance(0.3)
    height, width = ((x.shape[1 + i] - (reach[i] if is_valid else 1)) // stride + 1 for i in (0, 1))
    options |= {"padding": "VALID" if is_valid else "SAME", "shape": (x.shape[0], height, width, depth)}
    if "POOL" in op:
        return s.apply(x, op=op, filter_height=taps[0], filter_width=taps[1], **options)
    return convolve(s, op, x, taps, depth, dilation_h_factor=dilation, dilation_w_factor=dilation, **options)


def _window(s, x, pool):
    if x.rank != 4 or s.type == "INT32":
        return _reshape(s, x, pool)
    op = s.pick("CONV_2D", "CONV_2D", "DEPTHWISE_CONV_2D", "MAX_POOL_2D", "AVERAGE_POOL_2D")
    return _slide(s, x, op, s.channels() if op == "CONV_2D" else x.shape[3])


def _resize(s, x, pool):
    if x.rank != 4 or s.type == "INT32":
        return _transpose(s, x, pool)
    size = [s.pick(2 * own, s.size(1, 2 * own)) for own in x.shape[1:3]]
    op, shape = s.pick("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR"), (x.shape[0], *size, x.shape[3])
    return s.apply(x, size, op=op, half_pixel_centers=s.chance(), shape=shape)


_STEPS = (
    _combine, _combine, _combine, _combine, _function, _function, _choose, _requantize, _reshape, _transpose,
    _slice, _split, _concatenate, _pad, _tile, _gather, _patch, _reduce, _product, _window, _window, _window,
    _resize,
)  # fmt: skip


def _grow(s, pool, count):
    for _ in range(count):
        made = s.pick(*_STEPS)(s, pool[-1] if s.chance(0.6) else s.pick(*pool), pool)
        if made.size <= _MOST_ELEMENTS:
            pool.append(made)
    return pool


def _tangle(s):
    x = s.input(s.pick(s.shape(), s.image(2, 9)))
    pool = _grow(s, [s.input(x.shape, like=x), x], s.size(3, 12))
    read = {tensor for node in s.builder.graph().nodes for tensor in node.inputs}
    return [tensor for tensor in pool[2:] if tensor not in read or s.chance(0.1)] or [_function(s, x, pool)]


def _wide(s):
    return s.pick(8, 16, 24, 32, 48, 64, 96, s.size(9, 130))


def _stack(s):
    x, results = s.input((s.pick(1, 1, 1, 2), s.size(7, 45), s.size(7, 45), s.pick(1, 3, _wide(s)))), []
    for _ in range(s.size(2, 4)):
        kind, depth = s.pick("plain", "plain", "separable", "bottleneck", "bottleneck", "other"), x.shape[3]
        if kind == "plain":
            x = _slide(s, x, "CONV_2D", _wide(s), (1, 3, 3))
        elif kind == "other":
            x = s.pick(_function, _pad, _window, _concatenate, _product, _combine)(s, x, [x])
        else:
            inner, units = s.pick(2, 3) * depth if depth < 60 else _wide(s), s.pick(depth, _wide(s))
            y = x
            if kind == "bottleneck":
                y = convolve(s, "CONV_2D", x, (1, 1), inner, shape=resized(x.shape, 3, inner))
            y = _slide(s, y, "DEPTHWISE_CONV_2D", y.shape[3], (3, 3, 5))
            y = convolve(s, "CONV_2D", y, (1, 1), units, shape=resized(y.shape, 3, units))
            x = s.apply(x, y, op="ADD", span=SPAN, pot_scale_int16=False) if y.shape == x.shape else y
        results += [x] * s.chance(0.15)
    if s.chance(0.3):
        pooled, units = s.apply(x, [1, 2], op="MEAN", shape=x.shape[::3]), s.size(100, 1100)
        x = dense(s, pooled, units, shape=(x.shape[0], units))
    return list(dict.fromkeys([*results, x]))


def _successors(s, carried):
    """A new value for each of `carried`: itself, another of them, or a bounded function of them all."""
    pool = _grow(s, list(carried), s.size(1, 6))

    def fitted(like):
        if s.chance(0.3):
            return s.pick(*(tensor for tensor in carried if tensor.shape == like.shape))
        made = s.pick(*pool[-3:])
        if made.shape != like.shape:
            flat, copies = s.apply(made, [-1], op="RESHAPE", shape=(made.size,)), -(-like.size // made.size)
            flat = s.apply(flat, [copies], op="TILE", shape=(made.size * copies,))
            flat = s.apply(flat, [0], [like.size], op="SLICE", shape=(like.size,))
            made = s.apply(flat, list(like.shape), op="RESHAPE", shape=like.shape)
        if s.chance(0.3):
            return _patch(s, like, [_slice(s, made, pool)])
        # Floats are damped, so that rounding errors do not grow from round to round.
        return s.apply(s.apply(made, 0.25, op="MUL"), op="TANH") if s.type == "FLOAT32" else made

    return [fitted(like) for like in carried]


def _body(s, like, build):
    outer, index = s.builder, len(s.bodies) + 1
    s.bodies.append(None)
    s.builder = GraphBuilder(index, "body")
    results = build(*(s.builder.input(tensor.shape, tensor.type) for tensor in like))
    s.bodies[index - 1], s.builder = s.builder.graph(*results), outer
    return index


def _while(s, carried, depth):
    counter, rounds = s.indices((1,), 3, fed=depth == 0), s.size(1, 5)

    def step(count, *values):
        values = s.pick(_while, _if)(s, values, depth + 1) if depth == 0 and s.chance(0.3) else values
        return [s.apply(count, [1], op="ADD"), *_successors(s, values)]

    inputs = [counter, *carried]
    test = _body(s, inputs, lambda count, *_: [s.apply(count, [rounds], op="LESS", type="BOOL")])
    results, body = [s.copies(tensor, 1)[0] for tensor in inputs], _body(s, inputs, step)
    return s.node(inputs, results, "WHILE", cond_subgraph_index=test, body_subgraph_index=body)[1:]


def _if(s, carried, depth):
    first = s.apply(carried[0], [0] * carried[0].rank, [1] * carried[0].rank, op="SLICE", shape=(1,))
    flag = s.apply(first, s.constant(()), op="LESS", type="BOOL")
    then, otherwise = (_body(s, carried, lambda *values: _successors(s, values)) for _ in "ab")
    results = [s.copies(tensor, 1)[0] for tensor in carried]
    return s.node([flag, *carried], results, "IF", then_subgraph_index=then, else_subgraph_index=otherwise)


def handle(builder, name):
    made = builder.tensor((), "RESOURCE")
    builder.node("VAR_HANDLE", [], [made], {"shared_name": name})
    return made


def _variables(s, carried, depth):
    names = [f"{len(s.bodies)}.{place}" for place in range(len(carried))]

    def initialize():
        for name, like in zip(names, carried, strict=True):
            s.node([handle(s.builder, name), s.constant(like.shape)], [], "ASSIGN_VARIABLE")
        return []

    s.node([], [], "CALL_ONCE", init_subgraph_index=_body(s, [], initialize))
    handles, seen = [handle(s.builder, name) for name in names], []
    for _ in range(s.size(1, 2)):
        read = [s.apply(h, op="READ_VARIABLE", like=like) for h, like in zip(handles, carried, strict=True)]
        for variable, value in zip(handles, _successors(s, [*read, *carried]), strict=False):
            s.node([variable, value], [], "ASSIGN_VARIABLE")
        seen.append(read)
    return [s.apply(old, new, op="SUB") for old, new in zip(s.pick(*seen), carried, strict=True)]


def _loop(s):
    shape = s.pick(s.shape(), s.image(2, 6))
    carried = [s.input(s.pick(shape, shape, s.shape())) for _ in range(s.size(1, 3))]
    for _ in range(s.size(1, 2)):
        carried = s.pick(_while, _while, _if, _variables)(s, _successors(s, carried), 0)
    return carried


_KINDS = {"tangle": _tangle, "stack": _stack, "loop": _loop}


def case_of(name, seed=0):
    """One of these graphs, or one of the conformance kit's cases."""
    kind, form, _ = name.split("/")
    if kind not in _KINDS:
        return generate(name, seed)
    sketch = Sketch(kind, form, seeded(seed, name), 1, is_large=False, is_plain=False)
    return sketch.case(name, _KINDS[kind](sketch), is_network=kind != "loop")


class _Extreme(Sketch):
    """Scales far apart, any zero point, and more channels than one tile of registers holds."""

    def quantization(self, span, type=None):
        if (usual := super().quantization(span, type)) is None:
            return None
        ends = stored_bounds(type or self.type)
        zero = 0 if (type or self.type) == "INT16" else self.pick(*ends, self.size(*ends), usual.zero_point)
        return Quantization.of(usual.scale * self.pick(1, 2 ** self.rng.uniform(-6, 6)), zero)

    def channels(self):
        return self.pick(super().channels(), self.size(1, 40), self.size(65, 200))


def extreme_case(name, seed=0):
    op, form, _ = name.split("/")
    sketch = _Extreme(op, form, seeded(seed, name), 1, is_large=False, is_plain=False)
    made = (_KINDS.get(op) or RECIPES[op].draw)(sketch)
    return sketch.case(name, [made] if isinstance(made, Tensor) else made, is_network=op == "tangle")


def names(kind, count, forms=None):
    return [f"{kind}/{form}/{number}" for form in forms or FORMS[kind] for number in range(count)]
