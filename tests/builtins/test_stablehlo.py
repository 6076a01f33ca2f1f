import numpy as np
import pytest

from delegant import GraphBuilder
from movement_cases import COMMON, Fed, agree, ints, ones, refused, rounds, run

INTEGERS = ["INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64"]
EVERY = ["FLOAT16", "FLOAT32", "FLOAT64", *INTEGERS, "BOOL"]
COMBINERS = ["STABLEHLO_ADD", "STABLEHLO_MULTIPLY", "STABLEHLO_MAXIMUM", "STABLEHLO_MINIMUM"]


def combining(op, type="FLOAT32"):
    builder = GraphBuilder(1, "body")
    old, new = builder.input((), type), builder.input((), type)
    return [builder.graph(builder.op(op, old, new) if op else new)]


@pytest.mark.parametrize("type", EVERY)
def test_elementwise(type):
    for draw in rounds(6):
        shape = draw.shape(0, 4)
        first, second = Fed(draw.values(shape, type)), Fed(draw.values(shape, type))
        for op in COMBINERS + ["STABLEHLO_AND"] * ("FLOAT" not in type):
            agree(op, first, second)
        if type in ("INT8", "INT16", "INT32"):
            counts = draw.rng.integers(int(type[3:]), size=shape).astype(type.lower())
            agree("STABLEHLO_SHIFT_LEFT", first, Fed(counts))


class Layout:
    """Random windows of an operand, with indices that sometimes lie outside it."""

    def __init__(self, draw):
        self.shape, batch = draw.shape(empty=False), draw.shape(0, 2)
        rank = len(self.shape)
        self.dropped = sorted(draw.rng.permutation(rank)[: draw.number(0, rank)].tolist())
        self.indexed = draw.rng.permutation(rank)[: draw.number(1, rank)].tolist()
        self.sizes = [1 if i in self.dropped else draw.number(1, size) for i, size in enumerate(self.shape)]
        window = [size for axis, size in enumerate(self.sizes) if axis not in self.dropped]
        self.axes = sorted(draw.rng.permutation(len(batch) + len(window))[: len(window)].tolist())
        self.windows_shape = list(batch)
        for axis, size in zip(self.axes, window, strict=True):
            self.windows_shape.insert(axis, size)
        self.component_axis = draw.number(0, len(batch))
        indices = draw.rng.integers(-1, 4, (*batch, len(self.indexed)))
        self.indices = draw.operand(np.moveaxis(indices, -1, self.component_axis), draw.index_type())


@pytest.mark.parametrize("type", [*COMMON, "FLOAT64", "BOOL"])
def test_gather(type):
    for draw in rounds(30):
        layout = Layout(draw)
        options = {
            "offset_dims": layout.axes,
            "collapsed_slice_dims": layout.dropped,
            "start_index_map": layout.indexed,
            "index_vector_dim": layout.component_axis,
            "slice_sizes": layout.sizes,
        }
        operand = draw.fed(layout.shape, type)
        agree("STABLEHLO_GATHER", operand, layout.indices, output_rank=len(layout.windows_shape), **options)


def test_an_index_may_be_a_plain_number():
    """The specification allows it, and LiteRT crashes."""
    options = {"collapsed_slice_dims": [0], "start_index_map": [0], "index_vector_dim": 1, "slice_sizes": [1]}
    assert run("STABLEHLO_GATHER", ints([5, 6, 7]), ints([2, 0, 9]), **options)[0].tolist() == [7, 5, 7]


@pytest.mark.parametrize("type", EVERY)
def test_scatter(type):
    for draw in rounds(30):
        layout = Layout(draw)
        options = {
            "update_window_dims": layout.axes,
            "inserted_window_dims": layout.dropped,
            "scatter_dims_to_operand_dims": layout.indexed,
            "index_vector_dim": layout.component_axis,
            "update_computation_subgraph_index": 1,
        }
        operands = draw.fed(layout.shape, type), layout.indices, draw.fed(layout.windows_shape, type)
        agree(
            "STABLEHLO_SCATTER", *operands, bodies=combining(draw.choice(None, *COMBINERS), type), **options
        )


@pytest.mark.parametrize("type", [*COMMON, "FLOAT64", "BOOL"])
def test_reduce_window(type):
    functions = {"MINIMUM": "STABLEHLO_MINIMUM", "MAXIMUM": "STABLEHLO_MAXIMUM", "MUL": "STABLEHLO_MULTIPLY"}
    functions |= {"ALL": "STABLEHLO_AND", "ANY": "LOGICAL_OR"} if type == "BOOL" else {"ADD": "STABLEHLO_ADD"}
    for draw in rounds(30):
        shape, function = [size + 2 for size in draw.shape(1, 3)], draw.choice(*functions)
        x, initial = (Fed(draw.values(each, type, special=draw.seed % 2)) for each in (shape, ()))
        sizes, strides, dilations, gaps = draw.rng.integers(1, [[4], [3], [3], [3]], (4, len(shape)))
        agree(
            "REDUCE_WINDOW", x, initial, sizes, strides, dilations, reduce_function=function, tolerance=1e-6
        )
        options = {
            "window_dimensions": sizes.tolist(),
            "window_strides": draw.choice([], strides.tolist()),
            "window_dilations": draw.choice([], dilations.tolist()),
            "base_dilations": draw.choice([], gaps.tolist()),
            "padding": draw.choice(
                [], [n for _ in shape for n in draw.rng.permutation([draw.axis(2) % 3 - 1, 1])]
            ),
            "body_subgraph_index": 1,
        }
        bodies = combining(functions[function], type)
        agree("STABLEHLO_REDUCE_WINDOW", x, initial, bodies=bodies, tolerance=1e-6, **options)


def test_what_does_not_fit_is_refused():
    refused("must have shape", "STABLEHLO_ADD", ones(2), ones(1))
    refused("not supported", "STABLEHLO_AND", ones(2), ones(2))

    rows = {"offset_dims": [1], "collapsed_slice_dims": [0], "start_index_map": [0], "index_vector_dim": 1}
    for problem, fault in (
        ("does not fit axis 1", {"slice_sizes": [1, 4]}),
        ("does not fit axis 0", {"slice_sizes": [2, 3]}),
        ("one size for each axis", {"slice_sizes": [1]}),
        ("different axes", {"start_index_map": [2]}),
        ("must name 1 axes", {"start_index_map": [0, 1]}),
        ("out of range", {"index_vector_dim": 3}),
    ):
        refused(
            problem, "STABLEHLO_GATHER", ones(2, 3), ints([[0]]), **{"slice_sizes": [1, 3], **rows, **fault}
        )

    points = {"inserted_window_dims": [0], "scatter_dims_to_operand_dims": [0], "index_vector_dim": 1}
    points["update_computation_subgraph_index"] = 1
    scatter = "STABLEHLO_SCATTER", ones(2), ints([[0]])
    refused("must have shape", *scatter, ones(2), bodies=combining(None), **points)
    refused("with DIV", *scatter, ones(1), bodies=combining("DIV"), **points)

    one, zero = np.int64([1]), np.int64([0])
    refused("positive", "REDUCE_WINDOW", ones(2), 0.0, one, zero, one, reduce_function="ADD")
    refused("UNSUPPORTED", "REDUCE_WINDOW", ones(2), 0.0, one, one, one)
    window = "STABLEHLO_REDUCE_WINDOW", ones(2), 0.0
    refused("with DIV", *window, bodies=combining("DIV"), window_dimensions=[1], body_subgraph_index=1)
    huge = {"window_dimensions": [1], "window_strides": [2**40], "base_dilations": [2**40]}
    refused("impossible", *window, bodies=combining("ADD"), body_subgraph_index=1, **huge)
