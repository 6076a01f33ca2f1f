import ctypes
import os
import struct

import numpy as np
import pytest

from delegant import GraphBuilder, PluginError, counters, load_ops
from native.conftest import EXAMPLES, FIXTURES
from native.models import X, c_int, chain, owners, with_ops
from oracle import assert_same, invoke

C_OPS = {"Atan": "Register_ATAN", "KeepAbove": "Register_KEEP_ABOVE"}


@pytest.fixture
def c_ops(examples):
    return load_ops(examples / "c_ops.so", C_OPS)


@pytest.fixture
def registerers(build):
    return lambda *flags: build("registerer.cc", build(EXAMPLES / "c_ops/c_ops.c"), "-std=c++17", *flags)


def keep_above(options):
    builder = GraphBuilder()
    builder.node("KeepAbove", [builder.input((1, 4))], [kept := builder.tensor((1,))], raw_options=options)
    return builder.to_bytes(builder.op("Atan", builder.op("NEG", kept)))


def test_the_kernel_sets_the_output_shape_at_each_size(c_ops):
    builder = GraphBuilder()
    interpreter = with_ops(builder.to_bytes(builder.op("Atan", builder.input((1, 4)), shape=(7,))), c_ops)
    for value in (X, np.tile(X, (4, 1)), -X, X[:0], X):
        assert_same(invoke(interpreter, value), [np.arctan(value)])
    assert owners(interpreter) == ["c_ops"]


def test_a_function_a_library_and_an_entry_point_give_the_same_output(c_ops, examples, tmp_path, monkeypatch):
    (tmp_path / "shipped_c_ops.py").write_text(
        "from delegant import hookimpl, load_ops\n"
        "@hookimpl\n"
        "def delegant_register_ops(registry):\n"
        f"    load_ops({str(examples / 'c_ops.so')!r}, {C_OPS})(registry)\n"
    )
    (package := tmp_path / "shipped_c_ops-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: shipped-c-ops\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[delegant.registerers]\nshipped = shipped_c_ops\n")
    monkeypatch.syspath_prepend(tmp_path)
    for registerer in (lambda registry: registry.op("Atan")(lambda node, x: np.arctan(x)), c_ops, "shipped"):
        assert_same(invoke(with_ops(chain("Atan"), registerer), X), [np.arctan(X)])


def test_an_output_shape_may_depend_on_data(c_ops):
    before = counters()["c_ops"]
    with with_ops(keep_above(struct.pack("f", 1.5)), c_ops) as interpreter:
        for value in (X, -X, X * 0, np.tile(X, (500, 1)), X):
            assert_same(invoke(interpreter, value), [np.arctan(-value[value > 1.5])])
    assert np.subtract(counters()["c_ops"], before).tolist() == [0, 0, 2, 2]


def test_an_input_may_be_constant(c_ops):
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op("ADD", builder.input((1, 4)), builder.op("Atan", X)))
    assert_same(invoke(with_ops(content, c_ops), X), [X + np.arctan(X)])


def test_a_failing_init_or_prepare_gives_the_kernels_message(c_ops):
    with pytest.raises(PluginError, match=r"'c_ops'.*node 0 \(KeepAbove\).*one float, not 3 bytes"):
        with_ops(keep_above(b"abc"), c_ops).allocate_tensors()
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op("Atan", builder.input((2,), np.int32, name="x"), name="y"))
    with pytest.raises(PluginError, match="'x' and 'y' must be float32"):
        with_ops(content, c_ops).allocate_tensors()


def test_replacing_a_builtin_takes_override(examples):
    with pytest.raises(ValueError, match="override=True"):
        with_ops(chain("SIN"), load_ops(examples / "c_ops.so", {"SIN": "Register_ATAN"}))
    replacement = load_ops(examples / "c_ops.so", {"SIN": "Register_ATAN"}, override=True)
    assert_same(invoke(with_ops(chain("SIN"), replacement), X), [np.arctan(X)])


@pytest.mark.parametrize("symbol", ["Register_TOTAL", "tflite::ops::custom::Register_TOTAL"])
def test_a_cpp_function_is_found_and_its_kernel_updates_a_variable(registerers, symbol):
    builder = GraphBuilder()
    total = builder.op("Total", builder.input((1, 4)), builder.tensor((1, 4), is_variable=True))
    interpreter = with_ops(builder.to_bytes(total), load_ops(registerers(), {"Total": symbol}))
    assert_same([invoke(interpreter, X)[0] for _ in range(3)], [X, 2 * X, 3 * X])
    interpreter.reset_all_variables()
    assert_same(invoke(interpreter, X), [X])


def test_strings_pass_in_and_out(registerers):
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op("Shout", builder.input((2,), "STRING")))
    interpreter = with_ops(content, load_ops(registerers(), {"Shout": "Register_SHOUT"}))
    for words in ([b"ab", b"c\0"], [b"longer than before" * 9, b""], [b"x", b"y", b"z"]):
        assert invoke(interpreter, np.array(words, object))[0].tolist() == [words[0].capitalize(), *words[1:]]


def test_what_is_not_a_classic_registration_is_refused(registerers):
    with pytest.raises(ValueError, match="Looking up symbol 'Register_ABSENT' failed"):
        load_ops(registerers(), {"Atan": "Register_ABSENT"})
    with pytest.raises(ValueError, match="Register_NULL returned null"):
        load_ops(registerers(), {"Atan": "Register_NULL"})
    with pytest.raises(PluginError, match="TfLiteOperator custom ops are not supported"):
        with_ops(chain("Atan"), load_ops(registerers(), {"Atan": "Register_OPAQUE"})).allocate_tensors()


def all_registered():
    builder = GraphBuilder()
    tensor = builder.op("SIN", builder.op("Atan", builder.input((1, 4))))
    return builder.to_bytes(builder.op("AtanUnderANameTooLongForAShortString", tensor, version=2))


THRICE = [np.arctan(np.arctan(np.arctan(X)))]


@pytest.mark.parametrize(
    "flags",
    [(), ("-DMAPS_AT=16", "-D_GLIBCXX_USE_CXX11_ABI=0"), ("-DIMPORTS",)],
    ids=["today", "old", "imports"],
)
def test_a_registerer_is_named_by_library_and_symbol(registerers, flags):
    path = registerers(*flags)
    for name in (f"{path}.AddOps", f"{path.removesuffix('.so')}.AddOps"):
        assert_same(invoke(with_ops(all_registered(), name), X), THRICE)
    assert not hasattr(
        ctypes.CDLL(None), "_ZN6tflite17MutableOpResolver9AddCustomEPKcPK18TfLiteRegistrationi"
    )


def test_a_global_symbol_or_a_callable_is_called_once(registerers):
    # Hidden, so that its methods, once global, do not capture the calls of the other libraries.
    path = registerers(f"-Wl,--version-script={FIXTURES}/exports.map")
    library = ctypes.CDLL(path, os.RTLD_GLOBAL)
    for entry in ("AddOps", lambda resolver: library.AddOps(ctypes.c_void_p(int(resolver))), library.AddOps):
        before = c_int(path, "calls")
        assert_same(invoke(with_ops(all_registered(), entry), X), THRICE)
        assert c_int(path, "calls") == before + 1


def test_an_unknown_layout_is_refused_and_never_run_here(registerers, capfd):
    path = registerers("-DORDERED")
    with pytest.raises(PluginError, match=r"every layout of the C\+\+ resolver.*load_ops"):
        with_ops(chain("Atan"), f"{path}.AddOps")
    assert c_int(path, "calls") == 0 and capfd.readouterr().err == ""


def test_an_unknown_name_gives_the_loaders_text():
    with pytest.raises(ValueError, match="Looking up symbol 'Absent' failed"):
        with_ops(chain("NEG"), "Absent")
    loader = "absent.so: cannot open shared object file: No such file or directory"
    with pytest.raises(ValueError, match=f"Loading library 'absent.so' failed with error '{loader}'"):
        with_ops(chain("NEG"), "absent.Symbol")
