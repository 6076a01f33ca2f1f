import _thread
import threading

import numpy as np
import pytest

from delegant import ACCEPT, Decline, Delegate, GraphBuilder
from movement_cases import Fed, agree, ints, model, ones, refused, rounds, run
from oracle import invoke, ours

LOOP = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
BRANCHES = {"then_subgraph_index": 1, "else_subgraph_index": 2}
CARRIED = [("INT32", None), ("FLOAT32", None)]


def function(index, compute, *types):
    """A subgraph that returns `compute(builder, *inputs)`."""
    builder = GraphBuilder(index, f"body_{index}")
    return builder.graph(*compute(builder, *(builder.input((), type) for type in types or ["FLOAT32"])))


def doubled(builder, x):
    return [builder.op("ADD", x, x)]


def negated(builder, x):
    return [builder.op("NEG", x)]


def grown(builder, x):
    return [builder.op("CONCATENATION", x, x)]


def first_row(builder, x):
    return [builder.op("STRIDED_SLICE", x, [0], [1], [1], shrink_axis_mask=1)]


def countdown(step, stride=1):
    """The condition and body of a loop that applies `step` as often as its first input says."""

    def condition(builder, count, _):
        return [builder.op("GREATER", count, 0, dtype=bool)]

    def body(builder, count, x):
        return [builder.op("SUB", count, stride), *step(builder, x)]

    return [function(1, condition, "INT32", "FLOAT32"), function(2, body, "INT32", "FLOAT32")]


@pytest.mark.parametrize("step", [doubled, grown, lambda builder, x: [x]])
def test_while(step):
    for draw in rounds():
        count, x = (
            draw.operand(draw.number(0, 4)),
            Fed(draw.values(draw.shape(empty=False), "FLOAT32", special=False)),
        )
        agree("WHILE", count, x, outputs=CARRIED, bodies=countdown(step), **LOOP)


@pytest.mark.parametrize("other", [negated, grown, lambda builder, x: [x]])
def test_if_and_case(other):
    bodies = [function(1, doubled), function(2, other)]
    for draw in rounds():
        x = Fed(draw.values(draw.shape(empty=False), "FLOAT32", special=False))
        agree("IF", draw.fed(draw.choice((), (1,)), "BOOL"), x, like=1, bodies=bodies, **BRANCHES)
        index = ints(draw.number(-1, 2))
        agree("STABLEHLO_CASE", index, x, like=1, bodies=bodies, branch_subgraph_indices=[1, 2])


def test_composite():
    for draw in rounds():
        x, bodies = (
            Fed(draw.values(draw.shape(), "FLOAT32", special=False)),
            [function(1, draw.choice(doubled, grown))],
        )
        agree("STABLEHLO_COMPOSITE", x, bodies=bodies, name="test.op", decomposition_subgraph_index=1)


def test_a_loop_inside_a_branch():
    def looping(builder, x):
        results = [builder.tensor((), "INT32"), builder.tensor(())]
        builder.node("WHILE", [3, x], results, LOOP)
        return results[1:]

    bodies = [*countdown(doubled), function(3, looping), function(4, negated)]
    for taken in (False, True):
        choice = Fed(np.array(taken))
        agree("IF", choice, ones(2), like=1, bodies=bodies, then_subgraph_index=3, else_subgraph_index=4)


def test_stable_shapes_are_known_before_the_first_invoke():
    content, _ = model("WHILE", 2, ones(1, 1), outputs=CARRIED, bodies=countdown(doubled), **LOOP)
    interpreter = ours(content)
    for shape in ([2, 3], [5, 1]):
        interpreter.resize_tensor_input(interpreter.get_input_details()[0]["index"], shape)
        interpreter.allocate_tensors()
        assert interpreter.get_output_details()[1]["shape"].tolist() == shape


def setting_rows(skip):
    """A loop that writes a row for each count, spelled as TensorFlow's converter does when `skip` is 1."""

    def body(builder, count, rows):
        def vector(first, second):
            return builder.op("CONCATENATION", builder.op("RESHAPE", first, [1]), [second])

        head = builder.op("SLICE", rows, [0, 0], vector(count, -1))
        tail = builder.op("SLICE", rows, vector(builder.op("ADD", count, skip), 0), [-1, -1])
        return [builder.op("SUB", count, 1), builder.op("CONCATENATION", head, [[7.0, 8.0]], tail)]

    return [countdown(negated)[0], function(2, body, "INT32", "FLOAT32")]


@pytest.mark.parametrize("skip", [0, 1, 2])
def test_a_loop_that_fills_a_list_keeps_its_shape(skip):
    operands, settings = (ints(2), ones(6, 2)), {"outputs": CARRIED, "bodies": setting_rows(skip), **LOOP}
    agree("WHILE", *operands, **settings)
    interpreter = ours(model("WHILE", *operands, **settings)[0])
    interpreter.resize_tensor_input(interpreter.get_input_details()[1]["index"], [6, 2])
    interpreter.allocate_tensors()
    assert (interpreter.get_output_details()[1]["shape"].tolist() == [6, 2]) == (skip == 1)


@pytest.mark.parametrize("count", [0, 2])
def test_a_body_is_offered_to_delegates(count):
    compiled = []

    class Adder(Delegate):
        name = "adder"

        def claim(self, node):
            return ACCEPT if node.op == "ADD" else Decline("only ADD")

        def compile(self, partition):
            compiled.append(partition.inputs[0].shape)
            return lambda x: x * 3

    content, inputs = model("WHILE", count, ones(4), outputs=CARRIED, bodies=countdown(doubled), **LOOP)
    assert invoke(ours(content, experimental_delegates=[Adder({})]), *inputs)[1].tolist() == [3**count] * 4
    assert compiled == [(4,)]


def test_a_body_that_does_not_fit_is_an_error_only_if_it_runs():
    loop = {"outputs": CARRIED, "bodies": countdown(first_row), **LOOP}
    assert run("WHILE", ints(0), ones(0), **loop)[1].shape == (0,)
    refused("STRIDED_SLICE.*out of range", "WHILE", ints(1), ones(0), **loop)
    branch = {"like": 1, "bodies": [function(1, first_row), function(2, negated)], **BRANCHES}
    assert run("IF", Fed(np.array(False)), ones(0), **branch)[0].shape == (0,)
    refused("STRIDED_SLICE.*out of range", "IF", Fed(np.array(True)), ones(0), **branch)


def test_ctrl_c_stops_an_endless_loop_and_the_interpreter_still_works():
    content, _ = model("WHILE", ints(1), ones(2), outputs=CARRIED, bodies=countdown(negated, 0), **LOOP)
    interpreter, x = ours(content), np.float32([1, 2])
    invoke(interpreter, np.int32(0), x)
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.1, _thread.interrupt_main).start()
        invoke(interpreter, np.int32(1), x)
    assert invoke(interpreter, np.int32(0), x)[1].tolist() == [1, 2]


def test_what_does_not_fit_is_refused():
    yes, bodies = Fed(np.array(True)), [function(1, doubled), function(2, negated)]
    refused("one value", "IF", ones(2, dtype=bool), ones(2), like=1, bodies=bodies, **BRANCHES)
    refused("BOOL", "IF", ints(1), ones(2), like=1, bodies=bodies, **BRANCHES)
    refused("must map", "IF", yes, ints([1]), like=1, bodies=bodies, **BRANCHES)
    refused("must map", "IF", yes, ones(2), like=1, outputs=2, bodies=bodies, **BRANCHES)
    refused("must map", "WHILE", ones(2), bodies=bodies, **LOOP)
    refused("one value", "WHILE", ints([1, 1]), ones(2), outputs=CARRIED, bodies=countdown(doubled), **LOOP)
    refused("calls no subgraph", "STABLEHLO_CASE", ints(0), ones(2), like=1)
