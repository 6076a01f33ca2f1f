"""The registry, and operators given as callables."""

import numpy as np
import pytest

from core_samples import X, chain, load, loop, owners, scale_op, with_custom_options
from delegant import GraphBuilder, PluginError, counters, registered_operators
from oracle import assert_identical, invoke


def test_a_registerer_runs_once_and_its_op_sees_its_options():
    calls = []
    interpreter = load(with_custom_options(), registerers=[scale_op, calls.append])
    assert_identical(invoke(interpreter, X), [2 * X])
    assert (owners(interpreter), len(calls)) == (["scale_op"], 1)
    assert registered_operators([scale_op])[0].name == "Scale"


def test_one_error_lists_every_unknown_op():
    interpreter = load(chain("Alpha", "NEG", "Beta", "FlexErf", "Alpha"))
    with pytest.raises(RuntimeError) as caught:
        interpreter.allocate_tensors()
    for text in (
        "Encountered unresolved custom op: Alpha, at node 0 (Alpha), node 4",
        "Encountered unresolved custom op: Beta, at node 2",
        "FlexErf, at node 3",
        "TensorFlow (Flex)",
        "custom_op_registerers",
    ):
        assert text in str(caught.value)
    assert owners(interpreter)[:2] == ["unresolved", "builtin"]


def test_an_unknown_op_in_a_body_fails_at_allocation():
    with pytest.raises(RuntimeError, match=r"Encountered unresolved custom op: Alpha.*subgraph 2"):
        load(loop("Alpha")).allocate_tensors()


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
def test_replacing_a_builtin_takes_override(resolver):
    def registerer(override):
        return lambda registry: registry.op("NEG", override=override)(lambda node, x: x + 1)

    with pytest.raises(ValueError, match="override=True"):
        load(chain("NEG"), registerers=[registerer(False)])
    assert_identical(
        invoke(load(chain("NEG"), registerers=[registerer(True)], resolver=resolver), X), [X + 1]
    )


def test_a_class_keeps_state_through_a_resize():
    log = []

    def totals(registry):
        @registry.op("Total")
        class Total:
            def __init__(self, node):
                self.total = 0

            def __call__(self, node, x):
                self.total += x.sum()
                return np.full_like(x, self.total)

            def reset(self):
                self.total = 0

            def close(self):
                log.append("close")

    interpreter = load(chain("Total"), registerers=[totals])
    assert invoke(interpreter, X)[0].tolist() == [[-2] * 4]
    assert invoke(interpreter, X.repeat(2, 0))[0].tolist() == [[-6] * 4] * 2
    interpreter.reset_all_variables()
    assert invoke(interpreter, X)[0].tolist() == [[-2] * 4]
    del interpreter
    assert (log, counters()["totals"]) == (["close"], (0, 0, 1, 1))


def test_a_kernel_cannot_write_its_input():
    def scribbling(registry):
        registry.op("Scale")(lambda node, x: np.negative(x, out=x))

    with pytest.raises(PluginError, match=r"'scribbling' failed to invoke node 0 \(Scale\).*read-only"):
        invoke(load(with_custom_options(), registerers=[scribbling]), X)


def test_a_rule_that_reads_values_is_asked_at_each_run():
    def ramp(registry):
        @registry.op("Ramp", shapes=lambda node: [(int(node.inputs[0].value),)])
        def kernel(node, count):
            return np.arange(node.outputs[0].size, dtype=np.int32)

    builder = GraphBuilder()
    interpreter = load(builder.to_bytes(builder.op("Ramp", builder.input((), np.int32))), registerers=[ramp])
    assert [invoke(interpreter, np.int32(n))[0].tolist() for n in (2, 3, 0)] == [[0, 1], [0, 1, 2], []]
    with pytest.raises(PluginError, match="negative size"):
        invoke(interpreter, np.int32(-1))


def test_only_pure_ops_are_folded_and_once_means_once():
    calls = []

    def ops(registry):
        registry.op("Pure", pure=True)(lambda node, x: calls.append("pure") or x)
        registry.op("Impure")(lambda node, x: calls.append("impure") or x)
        registry.op("Once", once=True)(lambda node: calls.append("once"))

    builder = GraphBuilder()
    outputs = builder.op("Pure", X), builder.op("Impure", X)
    builder.node("Once", [], [])
    interpreter = load(builder.to_bytes(*outputs), registerers=[ops])
    invoke(interpreter), invoke(interpreter)
    assert calls == ["pure", "impure", "once", "impure"]


@pytest.mark.filterwarnings("error")
def test_overflow_is_a_result_and_not_a_warning():
    assert invoke(load(chain("EXP")), np.float32([[1000] * 4]))[0].tolist() == [[np.inf] * 4]
