import runpy
from pathlib import Path

import delegant_builtins
from delegant import BUILTIN_OPS, GraphBuilder, Registry
from oracle import theirs

SCRIPT = Path(__file__).parents[2] / "scripts" / "operator_docs.py"


def test_the_page_is_current():
    script = runpy.run_path(str(SCRIPT))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), f"run {SCRIPT}"


def litert_registers(op, version):
    builder = GraphBuilder()
    content = builder.to_bytes(builder.op(op, builder.input((1,)), version=version))
    try:
        theirs(content, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")
    except ValueError as error:
        return "Didn't find op" not in str(error)
    return True


def test_every_builtin_and_version_that_litert_registers_is_here():
    registry = Registry("test")
    delegant_builtins.delegant_register_ops(registry)
    ours = {(op.name, version) for op in registry.operators for version in op.versions}
    candidates = [(op, version) for op in BUILTIN_OPS if op != "CUSTOM" for version in range(1, 20)]
    registered = {pair for pair in candidates if litert_registers(*pair)}
    assert len({op for op, _ in registered}) >= 172
    assert sorted(registered - ours) == []
