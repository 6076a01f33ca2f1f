import numpy as np
import pytest

from delegant import GraphBuilder, Model, Signature, write_model
from movement_cases import COMMON, rounds
from oracle import assert_agrees, assert_same, invoke, ours, theirs


def variable(builder, name="state", container=""):
    handle = builder.tensor((), "RESOURCE")
    builder.node("VAR_HANDLE", [], [handle], {"container": container, "shared_name": name})
    return handle


def read(builder, handle, shape, type="FLOAT32", **fields):
    value = builder.tensor(shape, type, **fields)
    builder.node("READ_VARIABLE", [handle], [value])
    return value


def swapping(initial, type, shape, signatures=1, **fields):
    """Each signature returns what a variable held, and puts its input there."""
    graphs = []
    for index in range(signatures):
        builder = GraphBuilder(index)
        builder.node("CALL_ONCE", [], [], {"init_subgraph_index": signatures})
        x, handle = builder.input(initial.shape, type), variable(builder)
        old = read(builder, handle, shape, type, **fields)
        builder.node("ASSIGN_VARIABLE", [handle, x], [])
        graphs.append(builder.graph(old))
    setup = GraphBuilder(signatures, "setup")
    setup.node("ASSIGN_VARIABLE", [variable(setup), setup.constant(initial, type)], [])
    setup.node("ASSIGN_VARIABLE", [variable(setup, container="other"), np.int32(9)], [])
    keys = [
        Signature(f"f{g.index}", g.index, {"x": g.inputs[0].index}, {"old": g.outputs[0].index})
        for g in graphs
    ]
    return write_model(Model((*graphs, setup.graph()), tuple(keys)))


@pytest.mark.parametrize("type", [*COMMON, "FLOAT64", "BOOL", "COMPLEX64"])
def test_a_variable_lasts_from_one_invoke_to_the_next(type):
    for draw in rounds(4):
        shape = draw.shape(0, 3, empty=False)
        content = swapping(draw.values(shape, type), type, shape)
        mine, oracle = ours(content), theirs(content)
        for _ in range(3):
            x = draw.values(shape, type)
            assert_same(invoke(mine, x), invoke(oracle, x), 0)


def test_a_variable_of_unstated_shape_follows_a_resize():
    content = swapping(np.float32([1]), "FLOAT32", (), has_rank=False)
    mine, oracle = ours(content), theirs(content)
    for size in (1, 3, 2, 2):
        x = np.arange(size, dtype=np.float32)
        assert_same(invoke(mine, x), invoke(oracle, x))


def test_signatures_share_a_variable_that_is_set_up_once():
    interpreter = ours(swapping(np.float32([1]), "FLOAT32", (1,), signatures=2))
    first, second = map(interpreter.get_signature_runner, ("f0", "f1"))
    olds = [
        runner(x=np.float32([new]))["old"].item() for runner, new in ((first, 2), (second, 3), (first, 4))
    ]
    assert olds == [1, 2, 3]


def test_a_read_that_does_not_fit_is_refused():
    with pytest.raises(RuntimeError, match=r"READ_VARIABLE.*holds float32 \[2\]"):
        invoke(ours(swapping(np.float32([1, 2]), "FLOAT32", (3,))), np.float32([1, 2]))
    builder = GraphBuilder()
    with pytest.raises(RuntimeError, match=r"READ_VARIABLE.*before anything is assigned"):
        invoke(ours(builder.to_bytes(read(builder, variable(builder), (1,)))))


def lookup(key_type, value_type, imports, default, wanted_type=None):
    builder = GraphBuilder()
    table, wanted = builder.tensor((1,), "RESOURCE"), builder.input((-1,), wanted_type or key_type)
    builder.node("HASHTABLE", [], [table], {"table_id": 3, "key_dtype": key_type, "value_dtype": value_type})
    for keys, values in imports:
        builder.node("HASHTABLE_IMPORT", [table, keys, values], [])
    default = builder.constant(default)
    found = builder.op("HASHTABLE_FIND", table, wanted, default, shape=(-1,), dtype=default.type)
    return builder.to_bytes(found, builder.op("HASHTABLE_SIZE", table, dtype="INT64"))


@pytest.mark.parametrize(("key_type", "value_type"), [("INT64", "STRING"), ("STRING", "INT64")])
def test_hash_tables(key_type, value_type):
    for draw in rounds():
        imports = [
            (draw.values(size, key_type), draw.values(size, value_type)) for size in (draw.seed + 1, 3)
        ]
        content = lookup(key_type, value_type, imports, draw.values(1, value_type))
        assert_agrees(content, draw.values(draw.shape(empty=False), key_type))


def test_an_empty_table_gives_the_default():
    content = lookup("INT64", "STRING", [(np.int64([]), np.array([], object))], b"none")
    found, size = invoke(ours(content), np.int64([1, 2]))
    assert (found.tolist(), size.tolist()) == ([b"none"] * 2, [0])


def test_a_table_that_does_not_fit_is_refused():
    pair = np.int64([1]), [b"a"]
    for problem, content, wanted in (
        ("FIND.*before anything is imported", lookup("INT64", "STRING", [], b""), pair[0]),
        ("IMPORT.*must have shape", lookup("INT64", "STRING", [(pair[0], [b"a", b"b"])], b""), pair[0]),
        ("HASHTABLE.*not INT64 to FLOAT32", lookup("INT64", "FLOAT32", [], 0.0), pair[0]),
        ("FIND.*keys are INT64", lookup("INT64", "STRING", [pair], np.int64(0), "STRING"), np.array(pair[1])),
    ):
        with pytest.raises(RuntimeError, match=problem):
            invoke(ours(content), wanted)
