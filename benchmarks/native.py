"""Times one XNNPACK binary, hosted here and in LiteRT, and the cost of a call into a C kernel.

    python benchmarks/native.py MODEL.tflite ...

Needs make, a C compiler, ai-edge-litert and `pip install --no-deps tflite-runtime==2.14.0`.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from ai_edge_litert import interpreter as litert
from timing import best_times

import delegant

EXAMPLES = Path(__file__).parents[1] / "plugins_example"
HOSTS = (delegant, litert)


def loaded(host: ModuleType, content: bytes, library: Path, options: dict[str, str]) -> tuple[Any, float]:
    """An interpreter with seeded inputs, and the seconds from loading the delegate to allocation."""
    start = time.perf_counter()
    delegate = host.load_delegate(str(library), options)
    interpreter = host.Interpreter(model_content=content, experimental_delegates=[delegate], num_threads=1)
    interpreter.allocate_tensors()
    seconds = time.perf_counter() - start
    for detail in interpreter.get_input_details():
        values = np.random.default_rng(0).uniform(
            0, 1 if detail["dtype"] == np.float32 else 127, detail["shape"]
        )
        interpreter.set_tensor(detail["index"], values.astype(detail["dtype"]))
    return interpreter, seconds


def compare(name: str, content: bytes, library: Path, options: dict[str, str], seconds: float) -> None:
    try:
        (mine, my_load), (theirs, their_load) = (loaded(host, content, library, options) for host in HOSTS)
    except RuntimeError as error:
        print(f"{name:42} {str(error).splitlines()[0]}")
        return
    here, there = best_times([mine.invoke, theirs.invoke], seconds)
    left = sorted(
        {f"{row.op}:{row.owner}" for row in mine.placement() if row.owner not in (library.stem, "folded")}
    )
    times = f"{here:10.2f} {there:10.2f} {here / there:6.3f} {1e3 * my_load:8.1f} {1e3 * their_load:8.1f}"
    print(f"{name:42} {times}  {' '.join(left)}", flush=True)


def one_node(op: str, operands: int) -> bytes:
    builder = delegant.GraphBuilder()
    return builder.to_bytes(builder.op(op, *[builder.input((4,))] * operands))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=2, help="to spend on each model")
    arguments = parser.parse_args()
    if not (spec := find_spec("tflite_runtime")) or not spec.origin:
        parser.error("the tflite-runtime wheel is not installed")
    xnnpack = {"library": str(Path(spec.origin).with_name("_pywrap_tensorflow_interpreter_wrapper.so"))}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for example in ("c_delegate", "c_ops"):
            subprocess.run(
                ["make", "-sC", EXAMPLES / example, f"OUT={folder}", f"PYTHON={sys.executable}"], check=True
            )
        print(f"{'':42} {'invoke, us':>21} {'':6} {'load, ms':>17}")
        print(
            f"{'':42} {'Delegant':>10} {'LiteRT':>10} {'ratio':>6} {'Delegant':>8} {'LiteRT':>8}  not taken"
        )
        compare(
            "one ADD in the C delegate", one_node("ADD", 2), folder / "c_delegate.so", {}, arguments.seconds
        )
        ops = delegant.load_ops(folder / "c_ops.so", {"Atan": "Register_ATAN"})
        with delegant.InterpreterWithCustomOps([ops], model_content=one_node("Atan", 1)) as interpreter:
            interpreter.allocate_tensors()
            print(f"{'one C custom op':42} {best_times([interpreter.invoke], arguments.seconds)[0]:10.2f}")
        for path in arguments.models:
            compare(path.stem, path.read_bytes(), folder / "xnnpack_adaptor.so", xnnpack, arguments.seconds)


if __name__ == "__main__":
    main()
