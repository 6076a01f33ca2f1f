import gc
import platform
import shutil

import pytest

from delegant import DelegateWarning, PluginError, counters, load_delegate
from delegant.native.tensors import Tensors
from native.models import X, c_int, chain, owners
from oracle import assert_same, invoke, ours

CONTENT = chain("NEG", "ABS", "NEG")


@pytest.fixture
def probe(build, capfd):
    """The library. Whatever goes wrong in a test, all that it made must be freed, and nothing printed."""
    path = build("probe.c")
    gc.collect()
    yield path
    gc.collect()
    assert c_int(path, "live_kernels") == c_int(path, "live_delegates") == 0
    created, destroyed, kernels_created, kernels_destroyed = counters()["probe"]
    assert (created, kernels_created) == (destroyed, kernels_destroyed)
    assert capfd.readouterr().err == ""


def probed(probe, mode, flags=0, **settings):
    return ours(
        CONTENT, experimental_delegates=[load_delegate(probe, {"mode": mode, "flags": flags})], **settings
    )


def test_a_missing_library_gives_the_loaders_text():
    with pytest.raises(ValueError, match=r"Failed to load delegate from absent.so\n.*No such file") as caught:
        load_delegate("absent.so")
    assert isinstance(caught.value, OSError)


def test_a_library_in_the_current_folder_needs_a_slash(probe, tmp_path, monkeypatch):
    shutil.copy(probe, tmp_path / "libvendor.so.1.0")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match=r"write '\./libvendor.so.1.0'"):
        load_delegate("libvendor.so.1.0")
    assert load_delegate("./libvendor.so.1.0").name == "libvendor"


@pytest.mark.parametrize("argument", ["create_symbol", "destroy_symbol"])
def test_a_missing_symbol_is_named(probe, argument):
    with pytest.raises(ValueError, match=r"Looking up symbol 'Absent' failed.*undefined symbol"):
        load_delegate(probe, **{argument: "Absent"})


@pytest.mark.parametrize(
    ("options", "message"),
    [({"complain": "no device №0"}, "no device №0"), ({"complain": 1.5}, "1.5"), ({}, "reported no reason")],
)
def test_a_null_delegate_gives_its_message_or_says_that_there_is_none(probe, options, message):
    with pytest.raises(ValueError, match=f"Failed to load delegate from {probe}\n.*{message}"):
        load_delegate(probe, {"mode": "null", **options})


def test_an_opaque_delegate_is_recognised(probe):
    with pytest.raises(ValueError, match=r"marks an opaque delegate.*not supported"):
        load_delegate(probe, {"mode": "opaque"})


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("const char* TFL_TheStableDelegate[4];", "It is a stable delegate"),
        ("int TfLiteOpaqueAnything(void); int f(void) { return TfLiteOpaqueAnything(); }", "opaque API"),
    ],
)
def test_a_library_for_the_stable_interface_is_recognised(build, tmp_path, source, message):
    (tmp_path / "stable.c").write_text(source)
    with pytest.raises(ValueError, match=f"{message}.*not supported"):
        load_delegate(build(tmp_path / "stable.c"))


def test_an_unconfirmed_platform_is_refused(probe, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(ValueError, match=r"need 64-bit Linux on x86-64 or AArch64.*riscv64"):
        load_delegate(probe)


@pytest.mark.parametrize(
    ("mode", "message"),
    [
        ("prepare", "busy: -1 2 3 4 5 6 1099511627776 0.5 1.5 2.5 3.5 4.5 5.5 6.5 7.5 8.5 9.25 x  end 100%"),
        ("silent", "its Prepare returned an error, and reported no reason"),
        ("init", "no room for node 2"),
        ("bad_node", "it asked for node 99 of 3"),
    ],
)
def test_a_failing_prepare_or_init_stops_construction(probe, mode, message):
    with pytest.raises(PluginError, match=f"'probe' failed.*{message}"):
        probed(probe, mode)


def test_a_broken_promise_to_take_everything_stops_construction(probe):
    with pytest.raises(PluginError, match="promise to take every node, and it left 1"):
        probed(probe, "", flags=8)


def test_the_plan_is_restored_after_a_failing_init(probe):
    with pytest.warns(DelegateWarning, match="no room for node 2"):
        assert_same(invoke(probed(probe, "init_ignored"), X), [-abs(X)])
    assert c_int(probe, "plan_size_after") == 3


@pytest.mark.parametrize("flags", [0, 1])
@pytest.mark.parametrize(
    ("mode", "message"),
    [("kernel_prepare", "the device is too small"), ("wrong_shape", r"\[1, 8\], and not \[1, 4\]")],
)
def test_a_kernel_that_cannot_prepare_is_rolled_back(probe, mode, message, flags):
    interpreter = probed(probe, mode, flags)
    with pytest.warns(DelegateWarning, match=message) as caught:
        assert_same(invoke(interpreter, X), [-abs(X)])
    assert len(caught) == 1 and owners(interpreter) == ["builtin"] * 3
    assert c_int(probe, "live_kernels") == 0
    with pytest.raises(PluginError, match=message):
        probed(probe, mode, flags, strict_delegates=True).allocate_tensors()


def test_a_failing_invoke_leaves_the_interpreter_usable(probe):
    interpreter = probed(probe, "invoke")
    with pytest.raises(PluginError, match=r"'probe' failed to invoke node 0 \(NEG\): -1.0 is negative"):
        invoke(interpreter, -X)
    assert_same(invoke(interpreter, X), [-abs(X)])


def test_a_planned_tensor_cannot_grow_during_invoke(probe):
    with pytest.raises(PluginError, match=r"cannot resize tensor 'tensor_1' from \[1, 4\] to \[6, 4\]"):
        invoke(probed(probe, "late_resize"), X)


@pytest.mark.parametrize(
    ("raised", "seen", "message"),
    [
        (ZeroDivisionError, PluginError, "AddTensors: ZeroDivisionError: oops"),
        (KeyboardInterrupt,) * 2 + (None,),
    ],
)
def test_an_exception_in_a_callback_surfaces_though_the_plugin_ignores_the_status(
    probe, monkeypatch, raised, seen, message
):
    add = Tensors.add

    def failing(tensors, count):
        if count == 300:
            raise raised("oops")
        return add(tensors, count)

    monkeypatch.setattr(Tensors, "add", failing)
    with pytest.raises(seen, match=message):
        probed(probe, "")
