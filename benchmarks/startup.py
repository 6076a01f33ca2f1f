"""Times a new process up to its first result, and takes its peak memory, beside LiteRT. Linux only.

python benchmarks/startup.py MODEL.tflite ...
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

PROGRAM = """
import sys, numpy
from {package}.interpreter import Interpreter
interpreter = Interpreter(sys.argv[1], num_threads=1)
interpreter.allocate_tensors()
for detail in interpreter.get_input_details():
    interpreter.set_tensor(detail["index"], numpy.ones(detail["shape"], detail["dtype"]))
interpreter.invoke()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def first_result(package, path, cache):
    """Seconds and MiB."""
    command, start = [sys.executable, "-c", PROGRAM.format(package=package), path], time.perf_counter()
    done = subprocess.run(
        command, env=os.environ | {"DELEGANT_CACHE_DIR": cache}, capture_output=True, check=True
    )
    return time.perf_counter() - start, int(done.stdout) / 1024


def measure(path):
    with tempfile.TemporaryDirectory() as cache:
        theirs = np.median([first_result("ai_edge_litert", path, cache) for _ in range(3)], axis=0)
        cold, *warm = (first_result("delegant", path, cache) for _ in range(4))
    return cold, np.median(warm, axis=0), theirs


def show(name, row):
    print(
        f"| {name} |", *(f"{seconds:.2f} s, {mebibytes:.0f} MiB |" for seconds, mebibytes in row), flush=True
    )


def main():
    print("| Model | First start | Later starts | LiteRT |\n|---|--:|--:|--:|")
    rows = []
    for path in sys.argv[1:]:
        try:
            rows.append(measure(path))
        except subprocess.CalledProcessError as error:
            print(
                f"{Path(path).stem} is left out: {error.stderr.decode().splitlines()[-1]:.100}",
                file=sys.stderr,
            )
        else:
            show(Path(path).stem, rows[-1])
    show("Median", np.median(rows, axis=0))


if __name__ == "__main__":
    main()
