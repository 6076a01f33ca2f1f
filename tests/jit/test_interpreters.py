"""Compiled code under what users do between invokes, and on inputs that are wrong."""

import numpy as np
import pytest

from delegant import GraphBuilder, Limits, Model, PluginError, write_model
from jit.graphs import case_of, handle, names
from jit.harness import assert_same, compiled, guarded, outputs, reference, run_once
from jit.models import IMAGE, add_loop, convolutions, one_op


def test_resizing_back_and_forth():
    content, rng = convolutions(), np.random.default_rng(0)
    with guarded() as guards:
        interpreter, oracle = compiled(content, num_threads=2), reference(content)
        for sizes in [(1, 24, 24), (4, 5, 7), (1, 24, 24), (1, 1, 1), (4, 7, 5), (0, 3, 3), (4, 5, 7)]:
            x = rng.uniform(-1, 1, (*sizes, 32)).astype(np.float32)
            np.testing.assert_allclose(run_once(interpreter, x), run_once(oracle, x), atol=1e-4)
            guards.check()


@pytest.mark.parametrize("op", ["RESIZE_NEAREST_NEIGHBOR", "RESIZE_BILINEAR"])
def test_shapes_that_share_code_do_not_share_tables(op):
    content = one_op(op, IMAGE, [5, 5])
    interpreter = compiled(content)
    for x in (IMAGE[:, :7, :9], IMAGE[:, :9, :7]):
        np.testing.assert_allclose(run_once(interpreter, x), run_once(reference(content), x), atol=1e-6)


@pytest.mark.parametrize("name", names("tangle", 4, ["int32"]) + names("loop", 4, ["int32"]))
def test_a_graph_cut_into_partitions(name):
    """The arena then passes values between compiled code and reference kernels, and reuses their memory."""
    case = case_of(name, seed=1)
    limits = {"jit": Limits(skip_nodes=range(1, len(case.graph.nodes), 3))}
    assert_same(case, outputs(case, delegate_limits=limits), outputs(case))


def test_an_intermediate_tensor_is_true_or_refused():
    builder = GraphBuilder()
    middle = builder.op("NEG", builder.input(IMAGE.shape))
    content = builder.to_bytes(builder.op("ABS", middle))
    run_once(fused := compiled(content), IMAGE)
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        fused.get_tensor(middle.index)
    run_once(preserving := compiled(content, experimental_preserve_all_tensors=True), IMAGE)
    np.testing.assert_array_equal(preserving.get_tensor(middle.index), -IMAGE)


def test_a_variable_outlives_a_resize_and_belongs_to_one_interpreter():
    main, first = GraphBuilder(), GraphBuilder(1)
    first.node("ASSIGN_VARIABLE", [handle(first, "total"), np.float32([0])], [])
    x, total = main.input((-1,)), handle(main, "total")
    main.node("CALL_ONCE", [], [], {"init_subgraph_index": 1})
    old = main.op("READ_VARIABLE", total, shape=(1,), dtype="FLOAT32")
    main.node("ASSIGN_VARIABLE", [total, main.op("ADD", old, main.op("SUM", x, [0], keep_dims=True))], [])
    content = write_model(Model((main.graph(old), first.graph())))
    one, other = compiled(content), compiled(content)
    seen = [
        run_once(each, np.ones(size, np.float32)).item() for size in (2, 5, 2, 1) for each in (one, other)
    ]
    assert seen == [0, 0, 2, 2, 7, 7, 9, 9]
    assert {row.owner for row in one.placement() if "VARIABLE" in row.op} == {"jit"}


@pytest.mark.parametrize("name", ["UNIDIRECTIONAL_SEQUENCE_LSTM/float32/0", "SVDF/int8/0"])
def test_resetting_a_recurrent_state(name):
    case = case_of(name)
    interpreter, inputs = compiled(case.content), case.rounds[0]
    first, second = run_once(interpreter, *inputs), run_once(interpreter, *inputs)
    interpreter.reset_all_variables()
    assert interpreter.placement()[0].owner == "jit" and not np.array_equal(first, second)
    np.testing.assert_array_equal(run_once(interpreter, *inputs), first)


@pytest.mark.parametrize("wrong", [np.int32(-1), np.int32(5), np.int32(2**31 - 1), np.int64(2**32 + 1)])
@pytest.mark.parametrize("op", ["GATHER", "GATHER_ND"])
def test_an_index_out_of_range_names_its_node(op, wrong):
    builder, table = GraphBuilder(), IMAGE[0, 0, :5]
    places = builder.input((3, 1), wrong.dtype)
    rows = builder.op(op, builder.op("NEG", builder.input(table.shape)), places)
    with guarded():
        interpreter = compiled(builder.to_bytes(builder.op("NEG", rows)))
        with pytest.raises(PluginError, match=rf"in node 1 \({op}\), an index is out of range for size 5"):
            run_once(interpreter, np.array([[0], [wrong], [1]], wrong.dtype), table)
        found = run_once(interpreter, np.array([[4], [0], [1]], wrong.dtype), table)
    np.testing.assert_array_equal(found.reshape(3, -1), table[[4, 0, 1]])


def test_the_first_of_two_failures_is_reported():
    builder = GraphBuilder()
    places = builder.op("GATHER", [0, 1, 9], builder.input((1,), "INT32"))
    interpreter = compiled(builder.to_bytes(builder.op("GATHER", [5, 6], places)))
    with pytest.raises(PluginError, match=r"in node 0 \(GATHER\), an index"):
        run_once(interpreter, np.int32([3]))


def test_a_failure_ends_an_endless_loop():
    graphs, main = [None], GraphBuilder()
    last = add_loop(
        graphs, main, main.input((), "INT32"), 9, lambda body, n: body.op("GATHER", [1, 2, 3], n, shape=())
    )
    interpreter = compiled(write_model(Model((main.graph(last), *graphs[1:]))))
    with pytest.raises(PluginError, match=r"in node 0 \(GATHER\) of subgraph 2, an index is out of range"):
        run_once(interpreter, np.int32(0))
