"""explain, diff and bench."""

import gc
import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from cli import models
from cli.fixture_plugins import Plain
from delegant import GraphBuilder, Model, counters, write_model
from delegant_cli.bench import bench
from delegant_cli.diff import diff
from delegant_cli.explain import explain

TEN_NODES = models.chain("ADD", "NEG", "MUL", "ADD", "TANH", "MUL", "NEG", "ADD", "MUL", "NEG")
MIXED = models.chain("ADD", "NEG", "ABS", "MUL", "ABS", "SIN")


def looping(step=lambda body, x: body.op("NEG", x)):
    """Takes one step in a WHILE that runs once."""
    main, condition, body = GraphBuilder(), GraphBuilder(1, "condition"), GraphBuilder(2, "body")
    going, _ = condition.input((), bool), condition.input((4,))
    stop, stepped = body.op("LOGICAL_NOT", body.input((), bool)), step(body, body.input((4,)))
    results = [main.tensor((), bool), main.tensor((4,))]
    options = {"cond_subgraph_index": 1, "body_subgraph_index": 2}
    main.node("WHILE", [np.True_, main.input((4,))], results, options)
    return write_model(Model((main.graph(results[1]), condition.graph(going), body.graph(stop, stepped))))


def test_explain_gives_owners_partitions_and_grouped_refusals(cli, installed):
    [graph] = cli("explain", MIXED, "-d", "plain", "--no-jit", "--json")["subgraphs"]
    assert [node["partition"] for node in graph["nodes"]] == [0, 0, None, 1, None, None]
    assert graph["owners"] == {"plain": 3, "builtin": 3}
    assert [(p["nodes"], p["boundary_bytes"]) for p in graph["partitions"]] == [([0, 1], 64), ([3], 64)]
    assert [(r["reason"], r["nodes"]) for r in graph["refusals"]] == [
        ("no kernel for ABS", [2, 4]),
        ("no kernel for SIN", [5]),
    ]
    assert "plain declined 2: no kernel for ABS" in cli("explain", MIXED, "-d", "plain").stdout


@pytest.mark.parametrize("limit", [("--skip-op", "MUL"), ("--skip-node", 3), ("--max-partitions", 1)])
def test_explain_says_what_the_user_kept_off(cli, installed, limit):
    node = cli("explain", MIXED, "-d", "plain", "--no-jit", *limit, "--json")["subgraphs"][0]["nodes"][3]
    assert node["owner"] == "builtin" and "delegate_limits" in node["declined"]["plain"]


def test_explain_shows_a_model_that_cannot_run():
    explanation = explain(models.chain("NEG", "Mystery"), use_jit=False)
    assert "Mystery" in explanation.problem
    assert [node.owner for node in explanation.subgraphs[0].nodes] == ["builtin", "unresolved"]


def test_explain_looks_into_bodies():
    body = explain(looping(), delegates=[Plain()], use_jit=False).subgraphs[2]
    assert [(partition.owner, partition.nodes) for partition in body.partitions] == [("plain", [1])]


def test_diff_names_the_one_wrong_node_and_tells_its_error_from_drift(cli, installed):
    words = ("diff", TEN_NODES, "--delegate", "plain", "--option", "wrong=4")
    found = cli(*words, "--json", status=1)
    before, wrong, after = found["nodes"][:4], found["nodes"][4], found["nodes"][5:]
    assert found["first_departure"] == 4
    assert [node["index"] for node in found["nodes"] if node["departs"]] == [4]
    assert (wrong["own"], wrong["inherited"]) == pytest.approx((0.5, 0), abs=1e-5)
    assert all(node["total"] < 1e-5 for node in before)
    assert all(node["own"] < 1e-5 and min(node["inherited"], node["total"]) > 0.49 for node in after)
    assert "The first to depart is node 4 (TANH)" in cli(*words, status=1).stdout


def test_diff_passes_a_right_delegate_and_heeds_the_tolerance(cli, installed):
    assert "None of the 10 nodes" in cli("diff", TEN_NODES, "-d", "plain").stdout
    slightly = ("diff", TEN_NODES, "-d", "plain", "-O", "wrong=4", "-O", "by=0.001")
    cli(*slightly, status=1)
    cli(*slightly, "--tolerance", 0.01)


def test_diff_sees_an_error_that_only_fusing_makes():
    found = diff(TEN_NODES, delegates=[Plain({"wrong": 4, "fused_only": True})])
    assert (found.ok, found.first_departure, found.outputs[0].departs) == (False, None, True)


def test_diff_holds_a_loop_to_account_for_its_body():
    assert diff(looping(), delegates=[Plain()]).ok
    [loop] = diff(looping(), delegates=[Plain({"wrong": 1})]).nodes
    assert (loop.op, loop.departs) == ("WHILE", True)


def test_a_loop_is_allowed_the_error_of_its_dynamic_range_ops():
    def dense(body, x):
        weights = body.constant(np.arange(16).reshape(4, 4), np.int8, (0.1, 0))
        return body.op("RESHAPE", body.op("FULLY_CONNECTED", x, weights, None), [4])

    [loop] = diff(looping(dense)).nodes
    assert not loop.departs and loop.allowed > 100 * diff(looping()).nodes[0].allowed


def test_diff_checks_the_jit_by_default():
    found = diff(models.chain("ADD", "MUL"), np.ones(8))
    assert found.ok and [node.owner for node in found.nodes] == ["jit", "jit"]


@pytest.mark.filterwarnings("ignore::delegant.DelegateWarning")
def test_diff_does_not_pass_a_delegate_that_took_nothing():
    with pytest.raises(ValueError, match="took no node"):
        diff(models.chain("ABS"), delegates=[Plain()])


def test_bench_reports_and_traces(cli, installed):
    result = cli("bench", MIXED, "-d", "plain", "--no-jit", "--runs", 20, "--trace", "trace.json", "--json")
    latency = [result["latency_ms"][name] for name in ("min", "p50", "p90", "p99", "max")]
    assert result["runs"] == 20 and latency == sorted(latency) and result["arena_bytes"] >= 64
    assert [cost["nodes"] for cost in result["profile"]] == [[0, 1], [2], [3], [4], [5]]

    slices = [
        event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"
    ]
    invoke, *steps = slices[3:9]
    assert (invoke["name"], steps[0]["name"]) == ("invoke", "plain: ADD, NEG")
    assert invoke["ts"] < steps[0]["ts"] and steps[-1]["ts"] + steps[-1]["dur"] < invoke["ts"] + invoke["dur"]
    assert all(a["ts"] + a["dur"] < b["ts"] for a, b in pairwise(steps))
    assert "p99" in cli("bench", MIXED, "--seconds", 0).stdout


def test_bench_by_node_looks_inside_partitions(tmp_path):
    gc.collect()
    before, trace = counters()["interpreter"], tmp_path / "trace.json"
    profile = bench(MIXED, runs=3, by="node", trace=trace, delegates=[Plain()], use_jit=False).profile
    names = [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]
    assert names[-7:-4] == ["each node alone", "plain: ADD", "plain: NEG"]
    assert [(cost.name, cost.owner, cost.alone) for cost in profile[:3]] == [
        ("ADD", "plain", True),
        ("NEG", "plain", True),
        ("ABS", "builtin", False),
    ]
    assert len(profile) == 6 and all(cost.ms > 0 for cost in profile)
    after = counters()["interpreter"]
    assert after.created - before.created == after.destroyed - before.destroyed
