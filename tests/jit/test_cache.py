"""Whatever is wrong with the cache costs a recompile and nothing else."""

import errno
import os
import shutil
import stat
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import delegant_jit
from delegant_jit.emit import llvm
from delegant_jit.execute import cache
from jit.harness import compiled, reference, run_once
from jit.models import IMAGE, convolutions, one_op, printed, run_script, start_script

X = np.linspace(-2, 2, 21, dtype=np.float32)
needs_owners = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DELEGANT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "jit"


def compiles(content=None, x=X, **settings):
    """Whether it took a compilation to run the model, which must come out right."""
    content = content or one_op("NEG", x)
    with (
        mock.patch.object(llvm, "object_code", wraps=llvm.object_code) as spy,
        compiled(content, **settings) as interpreter,
    ):
        found = run_once(interpreter, x)
    np.testing.assert_allclose(found, run_once(reference(content), x), atol=1e-4)
    return spy.called


def test_models_of_one_structure_share_code_and_not_weights(folder):
    assert [compiles(convolutions(seed), IMAGE) for seed in (0, 0, 1)] == [True, False, False]
    assert len(os.listdir(folder)) == 1


def test_whatever_changes_the_code_changes_the_key():
    variants = [
        {"content": one_op("MUL", X, 2.0)},
        {"content": one_op("MUL", X, 3.0)},
        {"content": one_op("MUL", X, 3.0, fused_activation_function="RELU")},
        {"content": one_op("MUL", X, 3.0), "x": X[:20]},
        {"content": one_op("ADD", X, 3.0)},
    ]
    assert all(compiles(**variant) for variant in variants)
    assert not any(compiles(**variant) for variant in variants)
    assert compiles(**variants[0], delegate="generic") or delegant_jit.Jit().target.name == "generic"


def test_another_version_of_the_compiler_does_not_use_our_code(folder, tmp_path):
    shutil.copytree(Path(delegant_jit.__file__).parent, changed := tmp_path / "changed" / "delegant_jit")
    with open(changed / "emit" / "maps.py", "a") as file:
        file.write("# A later version.\n")
    compiles(one_op("NEG", IMAGE), IMAGE)
    script = "run(Interpreter(model_content=one_op('NEG', IMAGE))); print('llvmlite.binding' in sys.modules)"
    assert run_script(script) == ["False"]
    assert run_script(f"sys.path.insert(0, {str(changed.parent)!r}); {script}") == ["True"]


def test_a_warm_start_builds_no_ir():
    script = """
    run(Interpreter(model_content=convolutions(), num_threads=2))
    print(any(name.startswith(("delegant_jit.emit", "llvmlite.binding")) for name in sys.modules))
    """
    assert [run_script(script), run_script(script)] == [["True"], ["False"]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[:-1],
        lambda stored: stored[:20],
        lambda stored: stored + b"\0",
        lambda stored: bytes(len(stored)),
        lambda stored: stored[:200] + bytes([stored[200] ^ 1]) + stored[201:],
    ],
)
def test_a_damaged_entry_is_replaced(folder, damage):
    compiles()
    (entry,) = folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [compiles(), compiles()] == [True, False]


def test_an_entry_under_anothers_name_is_replaced(folder):
    compiles()
    (entry,) = folder.iterdir()
    compiles(one_op("ABS", X))
    (other,) = set(folder.iterdir()) - {entry}
    other.replace(entry)
    assert [compiles(), compiles()] == [True, False]


def test_a_folder_in_an_entrys_place(folder):
    compiles()
    (entry,) = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    assert compiles()
    assert list(folder.iterdir()) == [entry]


def test_a_cache_that_cannot_be_made(folder):
    folder.parent.write_text("a file")
    assert compiles() and compiles()


@pytest.mark.parametrize(("call", "code"), [("open", errno.EROFS), ("replace", errno.ENOSPC)])
def test_a_failed_write_leaves_nothing(folder, call, code):
    def fail(*arguments):
        raise OSError(code, os.strerror(code))

    with mock.patch(f"os.{call}", fail):
        assert compiles()
    assert not os.listdir(folder)


def test_a_read_only_cache_is_still_read():
    compiles()
    with mock.patch("os.utime", side_effect=PermissionError):
        assert not compiles()


@needs_owners
def test_the_cache_is_private_whatever_the_umask(folder):
    before = os.umask(0)
    try:
        compiles()
    finally:
        os.umask(before)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700, 0o600]


@needs_owners
def test_code_that_another_user_could_have_written_is_not_run(folder):
    compiles()
    for path, private in ((folder, 0o700), (next(folder.iterdir()), 0o600)):
        path.chmod(private | 0o020)
        assert compiles()
        path.chmod(private)
    with mock.patch("os.geteuid", return_value=os.geteuid() + 1):
        assert compiles()
    assert not compiles()


def test_the_least_recently_used_go_when_it_is_full(folder, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 5 * 4096)
    compiles()
    (folder / "notes.txt").write_text("not ours")
    for size in range(1, 10):
        for entry in folder.iterdir():
            os.utime(entry, (0, entry.stat().st_mtime - 10))
        assert not compiles()
        assert compiles(x=X[:size])
        assert len(os.listdir(folder)) <= 5 + 1
    assert (folder / "notes.txt").exists()
    assert not compiles(x=X[:9])
    assert compiles(x=X[:1])


def test_processes_that_fill_and_trim_it_at_once(folder):
    script = """
    from delegant_jit.execute import cache
    cache.MOST_BYTES = 4 * 4096
    for size in [*range(1, 9)] * 3:
        x = np.arange(size, dtype=np.float32)
        assert (run(Interpreter(model_content=one_op("NEG", x), strict_delegates=True), x) == -x).all()
    """
    for process in [start_script(script) for _ in range(3)]:
        assert printed(process) == []
    assert all("." not in name for name in os.listdir(folder))
