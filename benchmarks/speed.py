"""Times set_tensor, invoke and get_tensor beside LiteRT, in one process, and prints a Markdown table.

    python benchmarks/speed.py MODEL.tflite ... [--threads 1 2] [--openvino] [--chart FILE.svg]

Needs ai-edge-litert; `--openvino` needs `pip install --no-deps openvino`, and `--chart` matplotlib.
"""

import argparse
import sys
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from ai_edge_litert import interpreter as litert
from timing import best_times

import delegant


def seeded_inputs(interpreter):
    rng = np.random.default_rng(0)

    def draw(detail):
        dtype, shape = np.dtype(detail["dtype"]), detail["shape"]
        if dtype.kind == "f":
            return rng.uniform(-1, 1, shape).astype(dtype)
        is_quantized = detail["quantization"][0] or dtype == np.uint8  # Any other integer may be an index.
        return rng.integers(
            *((np.iinfo(dtype).min, np.iinfo(dtype).max) if is_quantized else (1, 3)), shape, dtype
        )

    return [draw(detail) for detail in interpreter.get_input_details()]


def round_trip(module, path, threads, resolver="AUTO"):
    kind = module.OpResolverType[resolver]
    interpreter = module.Interpreter(str(path), num_threads=threads, experimental_op_resolver_type=kind)
    interpreter.allocate_tensors()
    indices = [detail["index"] for detail in interpreter.get_input_details()]
    inputs = list(zip(indices, seeded_inputs(interpreter), strict=True))
    outputs = [detail["index"] for detail in interpreter.get_output_details()]

    def step():
        for index, values in inputs:
            interpreter.set_tensor(index, values)
        interpreter.invoke()
        for index in outputs:
            interpreter.get_tensor(index)

    step()
    return step


def litert_round_trip(path, threads):
    try:
        return round_trip(litert, path, threads)
    except RuntimeError:  # XNNPACK fails on some models that LiteRT's own kernels run.
        return round_trip(litert, path, threads, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")


def openvino_round_trip(path, threads):
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = openvino.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    inputs = seeded_inputs(delegant.Interpreter(str(path)))
    return lambda: request.infer(inputs, share_inputs=True, share_outputs=True)


def measure(path, threads, arguments):
    """Microseconds for Delegant, and then for each peer."""
    peers = [
        litert_round_trip(path, threads),
        *([openvino_round_trip(path, threads)] if arguments.openvino else []),
    ]
    steps = [round_trip(delegant, path, threads), *peers]
    return best_times(steps, arguments.seconds, burst=0.02, pause=0.02 * (threads > 1))


def draw_chart(ratios, target):
    from matplotlib import pyplot

    names = sorted(ratios, key=ratios.get)
    with pyplot.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 8}):
        figure, axes = pyplot.subplots(figsize=(7, 0.8 + 0.17 * len(names)), layout="constrained")
        bars = axes.barh(names, [ratios[name] - 1 for name in names], left=1, color="#2a6f97")
        axes.bar_label(bars, [f"{ratios[name]:.1f}x" for name in names], padding=2)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}x")
        axes.set_xlabel("The peer's time over Delegant's")
        axes.margins(x=0.08, y=0.01)
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(target, metadata={"Date": None, "Creator": None})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", nargs="+", type=Path)
    parser.add_argument("--threads", type=int, nargs="+", default=[1])
    parser.add_argument("--seconds", type=float, default=1, help="to spend on each measurement")
    parser.add_argument("--openvino", action="store_true", help="compare with the faster of the two peers")
    parser.add_argument("--chart", type=Path, help="draws the ratios for the first thread count")
    arguments = parser.parse_args()
    runtimes = ["Delegant", "LiteRT", *(["OpenVINO"] if arguments.openvino else [])]
    headings = [text for n in arguments.threads for text in (*runtimes, f"{n} thread{'s' * (n > 1)}")]
    print("| Model |", " | ".join(headings), f"|\n|---|{'--:|' * len(headings)}")
    ratios = {}
    for path in arguments.models:
        try:
            rows = [measure(path, threads, arguments) for threads in arguments.threads]
        except (ValueError, RuntimeError) as error:
            print(f"{path.stem} is left out: {str(error).splitlines()[0]:.100}", file=sys.stderr)
            continue
        ratios[path.stem] = [min(peers) / ours for ours, *peers in rows]
        cells = [
            " | ".join([*(f"{time:,.{int(time < 100)}f}" for time in times), f"{ratio:.2f}x"])
            for times, ratio in zip(rows, ratios[path.stem], strict=True)
        ]
        print(f"| {path.stem} |", " | ".join(cells), "|", flush=True)
    means = (
        f"{'| ' * len(runtimes)}**{geometric_mean(column):.2f}x** |"
        for column in zip(*ratios.values(), strict=True)
    )
    print("| Geometric mean |", *means)
    if arguments.chart:
        draw_chart({name: row[0] for name, row in ratios.items()}, arguments.chart)


if __name__ == "__main__":
    main()
