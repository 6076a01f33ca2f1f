import numpy as np
import pytest

from delegant import GraphBuilder, InterpreterWithCustomOps, load_delegate
from native.models import X, c_int, chain, owners
from oracle import assert_same, invoke, litert, ours, theirs


@pytest.fixture
def probe(build):
    return build("probe.c")


def probed(probe, content, **options):
    return ours(content, experimental_delegates=[load_delegate(probe, options)])


@pytest.mark.parametrize("flags", [0, 1, 2, 3])
def test_added_tensors_temporaries_and_external_contexts_work_at_each_shape(probe, flags):
    interpreter = probed(probe, chain("NEG", "NEG", "ABS", "NEG"), flags=flags)
    for value in (X, np.tile(X, (4, 1)), X):
        assert_same(invoke(interpreter, value), [-abs(value)])
    assert owners(interpreter) == ["probe", "probe", "builtin", "probe"]
    assert c_int(probe, "plan_size_after") == 3


def test_junk_after_the_registrations_version_is_ignored(probe):
    assert_same(invoke(probed(probe, chain("NEG"), mode="junk"), X), [-X])


def test_stale_outputs_are_fetched_and_their_handles_freed(probe):
    before = c_int(probe, "freed_handles")
    with probed(probe, chain("NEG", "RELU", "NEG"), mode="handles") as interpreter:
        for value in (X, -X):
            assert_same(invoke(interpreter, value), [-np.maximum(-value, 0)])
    assert c_int(probe, "freed_handles") == before + 2


def test_a_second_replacement_forms_no_cycle_with_the_first(probe):
    builder = GraphBuilder()
    x = builder.input((1, 4))
    outputs = [builder.op("NEG", builder.op("NEG", x, version=a), version=b) for a, b in ((1, 2), (2, 1))]
    content = builder.to_bytes(*outputs)

    def any_version(registry):
        registry.op("NEG", override=True)(lambda node, x: -x)

    delegates = [load_delegate(probe, {"mode": "two_rounds"})]
    interpreter = InterpreterWithCustomOps(
        [any_version], model_content=content, experimental_delegates=delegates
    )
    assert_same(invoke(interpreter, X), [X, X])
    assert owners(interpreter) == ["probe"] * 4
    assert c_int(probe, "plan_size_after") == 3


@pytest.mark.parametrize("stored_shape", [(1, 8), (1, 4), ()])
def test_it_takes_a_custom_op_that_nobody_else_knows_and_sets_its_shape(probe, stored_shape):
    builder = GraphBuilder()
    content = builder.to_bytes(
        builder.op("ABS", builder.op("Twice", builder.input((1, 4)), shape=stored_shape))
    )
    interpreter = probed(probe, content)
    for value in (X, np.tile(X, (3, 1)), X):
        assert_same(invoke(interpreter, value), [abs(np.tile(value, 2))])
    assert owners(interpreter) == ["probe", "builtin"]
    delegates = [litert.load_delegate(probe, {"flags": 1})]
    assert_same(invoke(interpreter, X), invoke(theirs(content, experimental_delegates=delegates), X))


@pytest.mark.parametrize(("flags", "owner"), [(0, "builtin"), (1, "probe"), (3, "builtin")])
def test_only_a_delegate_that_finds_its_own_shapes_gets_dynamic_nodes(probe, flags, owner):
    builder = GraphBuilder()
    unique, places = builder.tensor((1,)), builder.tensor((4,), np.int32)
    builder.node("UNIQUE", [builder.op("NEG", builder.input((4,)))], [unique, places])
    interpreter = probed(probe, builder.to_bytes(builder.op("NEG", unique)), flags=flags)
    for values in ([1, 1, 2, 2], [1, 2, 3, 4], [5, 5, 5, 5]):
        assert_same(invoke(interpreter, np.float32(values)), [np.unique(np.float32(values))])
    assert owners(interpreter) == ["probe", "builtin", owner]


def test_other_symbols_can_create_and_destroy(probe):
    before = c_int(probe, "live_delegates")
    delegate = load_delegate(probe, create_symbol="VendorCreate", destroy_symbol="VendorDelete")
    assert_same(invoke(ours(chain("NEG"), experimental_delegates=[delegate]), X), [-X])
    assert c_int(probe, "live_delegates") == before + 1
    delegate.close()
    assert c_int(probe, "live_delegates") == before
