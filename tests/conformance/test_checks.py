import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from delegant import GraphBuilder
from delegant_conformance import CHECKS, conform

PLUGINS = Path(__file__).with_name("broken_plugins.py")
BROKEN = [
    ("Unloadable", "loads", "no device"),
    ("Idle", "claims", "takes no node"),
    ("RaisesInClaim", "claims", "KeyError"),
    ("Overclaims", "compiles", "later"),
    ("Widens", "shapes", "float64"),
    ("Imprecise", "numbers", "values are off"),
    ("Scribbles", "inputs", "changed input 0"),
    ("Overruns", "bounds", "past the end"),
    ("Stale", "fresh", "right as a first invoke"),
    ("RemembersShape", "resize", "Invoke 2"),
    ("AssumesOneNode", "mixed", "wrong at node"),
    ("KeepsLastPartition", "sharing", "it returned"),
    ("SharesScratch", "threads", "In thread"),
    ("ClosesOnlyAfterInvoke", "teardown", "failed to close a kernel"),
    ("Cyclic", "counters", "reference cycle"),
    ("LeaksPerInvoke", "memory", "each invoke"),
    ("LeaksFiles", "memory", "open files"),
    ("NeedsItsThread", "fork", "it hung"),
]


def run(name, **settings):
    return conform(f"{PLUGINS}:{name}", **{"only": ["NEG/float32"], "cases": 1, "jobs": 1, **settings})


def test_a_sound_delegate_passes_every_check():
    report = run("Sound", only=["NEG", "ABS"])
    assert report.passed and report.complete, report.failures
    assert {check.status for check in report.checks if check.name != "fork" or hasattr(os, "fork")} == {
        "passed"
    }
    assert report.ops == {"NEG": ["float32"]} and report.claimed == 1 < report.offered


def test_every_check_has_a_broken_plugin():
    assert {check for _, check, _ in BROKEN} == set(CHECKS)


@pytest.mark.parametrize(("plugin", "check", "words"), BROKEN)
def test_a_broken_plugin_fails_its_check(plugin, check, words):
    report = run(plugin, checks=[check], timeout=6 if check == "fork" else 60)
    assert not report.passed
    assert [failure.check for failure in report.failures] == [check]
    assert words in report.failures[0].message


def test_one_fault_in_many_types_does_not_hide_the_next_op():
    failures = run("OverclaimsEveryType", only=["RESHAPE", "TILE"]).failures
    assert [failure.case.partition("/")[0] for failure in failures] == ["RESHAPE"] * 3 + ["TILE"] * 3
    assert failures[0].log.count("File ") == 1 and "broken_plugins.py" in failures[0].log


def test_an_error_that_mentions_fork_is_a_pass():
    assert run("RefusesFork", checks=["fork"]).check("fork").status == "passed"


def test_a_crash_is_one_failure_and_the_run_goes_on():
    report = run("Crashes", only=["NEG", "ROUND"], cases=3)
    (failure,) = report.failures
    assert (failure.case, failure.phase) == ("NEG/float32/0", "invoke")
    assert "crashed" in failure.message and "broken_plugins.py" in failure.log
    assert report.offered > 3


@pytest.mark.parametrize(("plugin", "phase"), [("CrashesOnClose", "close"), ("CrashesAtExit", "exit")])
def test_a_crash_on_the_way_out_fails_teardown(plugin, phase):
    (failure,) = run(plugin, checks=["teardown"]).failures
    assert (failure.check, failure.phase) == ("teardown", phase) and "crashed" in failure.message


def test_a_fault_that_only_large_tensors_show_is_found():
    assert [failure.case for failure in run("StopsEarly", cases=3, checks=["numbers"]).failures] == [
        "NEG/float32/2"
    ]


def test_a_process_that_the_plugin_forked_neither_hides_a_crash_nor_outlives_it(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor() as pool:
        report = pool.submit(run, "CrashesBesideItsHelper", options={"pipe": str(pipe)})
        with pipe.open() as helper:
            pipe.with_suffix(".opened").touch()
            assert helper.read() == ""  # The pipe ends when the helper does.
    assert "crashed" in report.result().failures[0].message


def test_a_hang_is_one_failure_that_names_its_phase():
    (failure,) = run("Hangs", cases=3, timeout=3).failures
    assert (failure.check, failure.phase, failure.message) == ("compiles", "compile", "It hung for 3 s.")


def test_tolerance_admits_a_delegate_of_lower_precision():
    assert run("Imprecise", tolerance=5e-3, checks=["numbers"]).passed


def test_an_authors_model_is_judged_node_by_node(tmp_path):
    builder = GraphBuilder()
    # The output saturates, so only the node's own result shows the error.
    output = builder.op("RELU6", builder.op("NEG", builder.op("ABS", builder.input((2, 3)))))
    (model := tmp_path / "net.tflite").write_bytes(builder.to_bytes(output))
    np.savez(tmp_path / "net.npz", np.full((2, 3), 1000, np.float32))
    (failure,) = run("Imprecise", models=[model], only=["net"]).failures
    assert "node 1 (NEG)" in failure.message and "should be -1000" in failure.message


@pytest.mark.parametrize(
    ("registerer", "problems"),
    [
        ("doubling", []),
        ("tripling", [("numbers", "should be 5.0")]),
        ("more_than_shown", [("claims", "no example for Halve")]),
    ],
)
def test_custom_ops_are_held_to_their_examples(registerer, problems):
    report = run(registerer, examples=PLUGINS, only=[])
    assert len(report.failures) == len(problems)
    for failure, (check, words) in zip(report.failures, problems, strict=True):
        assert failure.check == check and words in failure.message


def test_a_registerer_that_replaces_a_builtin_is_held_to_the_reference():
    assert [failure.check for failure in run("wrong_neg").failures] == ["numbers"]
