"""The delegate contract."""

import numpy as np
import pytest

from core_samples import SAMPLES, Evaluating, X, chain, is_balanced, load, loop, owners, with_custom_options
from delegant import (
    ACCEPT,
    Accept,
    Decline,
    DelegateWarning,
    GraphBuilder,
    Limits,
    PluginError,
    counters,
    read_model,
    specialize,
)
from oracle import assert_identical, assert_same, invoke


def test_placement_gives_each_reason():
    builder = GraphBuilder()
    x, whole = builder.input((1, 4)), builder.input((1,), np.int32)
    content = builder.to_bytes(builder.op("NEG", x), builder.op("NEG", whole), builder.op("ABS", x))
    rows = load(content, delegate := Evaluating("NEG")).placement()
    assert rows == [
        (0, "NEG", delegate.name, {}),
        (1, "NEG", "builtin", {delegate.name: "no integers"}),
        (2, "ABS", "builtin", {delegate.name: "no ABS"}),
    ]


def test_delegates_are_asked_in_order():
    first, second = Evaluating("ABS"), Evaluating("NEG", "ABS")
    assert owners(load(chain("NEG", "ABS"), first, second)) == [second.name, first.name]


def test_one_that_takes_nothing_gets_one_warning():
    with pytest.warns(DelegateWarning, match=r"takes no node.*no NEG \(2\); no ABS \(1\)") as caught:
        interpreter = load(chain("ABS", "NEG", "NEG"), Evaluating("EXP"))
        invoke(interpreter, X), invoke(interpreter, X.repeat(2, 0))
    assert len(caught) == 1
    assert "delegant" not in caught[0].filename.split("/")[-3:]


@pytest.mark.parametrize(
    ("limits", "kept"),
    [
        (Limits(skip_nodes=[2]), [0, 3]),
        (Limits(skip_ops=["RELU"]), [0, 2]),
        (Limits(max_partitions=1), [2, 3]),
    ],
)
def test_limits_keep_nodes_off(limits, kept):
    delegate = Evaluating("NEG", "RELU")
    interpreter = load(chain("NEG", "ABS", "NEG", "RELU"), delegate, delegate_limits={delegate.name: limits})
    assert not invoke(interpreter, X)[0].any()
    rows = interpreter.placement()
    assert [row.index for row in rows if row.owner == delegate.name] == kept
    assert sum("delegate_limits" in row.declined.get(delegate.name, "") for row in rows) == 1


class FailsSecond(Evaluating):
    def compile(self, partition):
        if "compile" in self.log:
            raise OSError("device lost")
        return super().compile(partition)


def test_a_failed_compile_is_rolled_back():
    failing, spare = FailsSecond("NEG"), Evaluating("NEG", "ABS")
    interpreter = load(chain("NEG", "ABS", "NEG"), failing, spare)
    with pytest.warns(DelegateWarning, match="device lost") as caught:
        assert_identical(invoke(interpreter, X), [-abs(X)])
    assert (len(caught), failing.log) == (1, ["compile", "free"])
    assert owners(interpreter) == [spare.name] * 3
    assert "device lost" in interpreter.placement()[0].declined[failing.name]


def test_strict_delegates_raises_instead():
    interpreter = load(chain("NEG", "ABS", "NEG"), failing := FailsSecond("NEG"), strict_delegates=True)
    with pytest.raises(PluginError, match=rf"'{failing.name}' failed to compile node 2 \(NEG\).*device lost"):
        interpreter.allocate_tensors()
    assert failing.log == ["compile", "free"]


@pytest.mark.parametrize("keep", [False, True])
def test_resizing_back_and_forth(keep):
    content, delegate = SAMPLES["convolution"](), Evaluating("CONV_2D")
    delegate.keep_kernels = keep
    interpreter, rng = load(content, delegate), np.random.default_rng(0)
    for batch in (1, 4, 1, 1):
        x = rng.integers(-128, 128, (batch, 6, 6, 2), np.int8)
        assert_same(invoke(interpreter, x), invoke(load(content), x))
    assert delegate.log == (["compile"] * 2 if keep else ["compile", "free", "compile", "free", "compile"])


def test_only_so_many_shapes_are_remembered():
    delegate = Evaluating("NEG")
    delegate.keep_kernels = True
    interpreter = load(chain("NEG"), delegate)
    for batch in range(1, 101):
        invoke(interpreter, X.repeat(batch, 0))
    assert (delegate.log.count("compile"), delegate.log.count("free")) == (100, 36)


@pytest.mark.parametrize("resolver", ["BUILTIN_REF", "AUTO"])
def test_a_data_dependent_shape_costs_only_the_nodes_behind_it(resolver):
    builder = GraphBuilder()
    x, weights = builder.input((1, 2, 2, 1)), np.ones((1, 1, 1, 1), np.float32)
    y = builder.op("CONV_2D", x, weights, np.float32([-1]))
    content = builder.to_bytes(builder.op("NEG", builder.op("WHERE", y, dtype=np.int64)))
    delegates = [Evaluating("CONV_2D", "WHERE", "NEG")] if resolver == "BUILTIN_REF" else []
    interpreter = load(content, *delegates, resolver=resolver)
    [found] = invoke(interpreter, np.float32([1, 1, 1, 2]).reshape(x.shape))
    assert found.tolist() == [[0, -1, -1, 0]]
    assert [owner == "builtin" for owner in owners(interpreter)] == [False, True, True]
    assert "only at run time" in str(interpreter.placement()[1].declined)


def test_a_delegate_may_take_dynamic_shapes():
    builder = GraphBuilder()
    content = builder.to_bytes(
        builder.op("NEG", builder.op("WHERE", builder.input((3,), bool), dtype=np.int64))
    )
    delegate = Evaluating("WHERE", "NEG")
    delegate.dynamic_shapes = True
    interpreter = load(content, delegate)
    for mask in ([0, 1, 1], [0, 0, 0]):
        assert_identical(invoke(interpreter, np.bool_(mask)), [-np.argwhere(mask)])
    assert owners(interpreter) == [delegate.name] * 2


def test_bodies_are_offered():
    interpreter = load(loop(), delegate := Evaluating("NEG"))
    assert_identical(invoke(interpreter, np.int32(0), X)[1], -X)
    assert owners(interpreter, 2) == ["builtin", delegate.name]
    assert delegate.log == ["compile"]


def test_a_body_belongs_to_whoever_took_its_caller():
    class TakesLoops(Evaluating):
        def claim(self, node):
            return ACCEPT if node.op == "WHILE" else Decline("only loops")

    assert owners(load(loop(), delegate := TakesLoops()), 2) == [delegate.name] * 2


def float16_weights():
    builder = GraphBuilder()
    weights = builder.op("DEQUANTIZE", X.astype(np.float16), dtype=np.float32, version=3)
    return builder.to_bytes(builder.op("MUL", builder.input((1, 4)), weights))


@pytest.mark.parametrize("unfolded", [False, True])
def test_folded_weights_are_constants_unless_it_wants_the_file(unfolded):
    delegate = Evaluating("MUL")
    delegate.unfolded = unfolded
    interpreter = load(float16_weights(), delegate)
    assert_identical(invoke(interpreter, X), [X * X])
    assert owners(interpreter) == ["folded", delegate.name]
    assert len(interpreter.steps()[0].inputs) == 1 + unfolded


def test_eight_interpreters_share_the_model_and_its_expanded_weights():
    interpreters = [load(float16_weights()) for _ in range(8)]
    assert len({id(interpreter.model) for interpreter in interpreters}) == 1
    assert len({id(interpreter.graph().nodes[1].inputs[1].data) for interpreter in interpreters}) == 1


def test_an_override_does_not_share_folded_values():
    def zeros(registry):
        registry.op("DEQUANTIZE", override=True, pure=True)(lambda node, x: np.zeros(x.shape, np.float32))

    before, overridden, after = (load(float16_weights(), registerers=r) for r in ([], [zeros], []))
    assert [invoke(each, X)[0].any() for each in (before, overridden, after)] == [True, False, True]


def test_specialize_gives_true_shapes():
    model = read_model(float16_weights())
    graph = specialize(model, input_shapes=[(5, 1)])
    assert ([node.op for node in graph.nodes], graph.outputs[0].shape) == (["MUL"], (5, 4))
    assert len(specialize(model, fold=False).nodes) == 2
    with pytest.raises(PluginError, match=r"node 1 \(MUL\)"):
        specialize(model, input_shapes=[(5, 3)])


class InPlace(Evaluating):
    def compile(self, partition):
        return self

    def bind(self, inputs, outputs):
        assert all(array.ctypes.data % 64 == 0 for array in inputs + outputs)
        assert not inputs[0].flags.writeable

        def run():
            if np.isnan(inputs[0]).any():
                raise IndexError("no such row")
            np.negative(inputs[0], out=outputs[0])

        return run


@pytest.mark.parametrize("ops", [["NEG"], ["NEG", "ABS", "NEG"]])
def test_a_bound_kernel_writes_in_place_and_may_raise(ops):
    interpreter = load(chain(*ops), delegate := InPlace("NEG"), strict_delegates=True)
    with pytest.raises(
        PluginError, match=rf"^'{delegate.name}' failed to invoke node 0 \(NEG\): IndexError: no such"
    ):
        invoke(interpreter, X * np.nan)
    assert_identical(invoke(interpreter, abs(X)), [-abs(X)])
    assert [step.nodes[0].op for step, seconds in interpreter.profile() if seconds > 0] == ops


@pytest.mark.parametrize(
    ("result", "text"),
    [(X[0], r"float32 \[4\]"), (np.float64(X), "float64"), ((X, X), "2 arrays for 1"), (None, "0 arrays")],
)
def test_results_are_checked(result, text):
    class Wrong(Evaluating):
        def compile(self, partition):
            return lambda x: result

    with pytest.raises(PluginError, match=text):
        invoke(load(chain("NEG"), Wrong("NEG")), X)


def test_a_verdict_is_checked():
    class Boolean(Evaluating):
        def claim(self, node):
            return True

    with pytest.raises(PluginError, match=r"node 0 \(NEG\).*ACCEPT or Decline"):
        load(chain("NEG"), Boolean())


def test_a_group_with_a_gap_is_refused():
    class Gapped(Evaluating):
        def claim(self, node):
            return Accept(group="both") if node.op == "NEG" else Decline("no")

    with pytest.raises(PluginError, match=r"nodes \[0, 2\] cannot stay together"):
        load(chain("NEG", "ABS", "NEG"), Gapped())


def test_select_may_preview_and_bring_its_kernels():
    class Selecting(Evaluating):
        def select(self, offer):
            parts = offer.preview(node.index for node in offer.nodes if node.op == "NEG")
            kernels = [Accept(kernel=self.Kernel(part, self.log)) for part in parts]
            return {
                node.index: kernel for part, kernel in zip(parts, kernels, strict=True) for node in part.nodes
            }

    with load(chain("NEG", "NEG", "ABS", "NEG"), delegate := Selecting()) as interpreter:
        assert_identical(invoke(interpreter, X), [-abs(X)])
        assert counters()[delegate.name].kernels_created == 2
    delegate.close()
    assert delegate.log == ["free", "free", "close"]
    assert is_balanced(delegate.name)


@pytest.mark.parametrize("way", ["shapes", "claim"])
def test_a_delegate_may_own_an_unknown_op_and_tell_its_shapes(way):
    class Owning(Evaluating):
        def shapes(self, node):
            return [(2, 4)] if way == "shapes" else None

        def claim(self, node):
            return Accept(shapes=[(2, 4)] if way == "claim" else None)

        def compile(self, partition):
            return lambda x: x.repeat(2, 0)

    assert_identical(invoke(load(with_custom_options(), Owning()), X), [X.repeat(2, 0)])


def test_something_else_is_no_delegate():
    with pytest.raises(TypeError, match="load_delegate"):
        load(chain("NEG"), "jit")
