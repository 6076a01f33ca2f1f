"""Throughput of `delegant batch` with one worker and with more, beside a plain loop on LiteRT.

    python benchmarks/batch.py mobilenet_v2_224_uint8.tflite [--records 1024] [--workers 2] [--no-ray]

The model must take pictures, and the records are JPEG files. "Steady" leaves out start-up: it is the rate
over the last three quarters of the records.
"""

import argparse
import io
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from delegant_cli.batch import run_batch
from delegant_cli.batch.engines import ray_session


def write_photos(folder, count):
    rng, photos = np.random.default_rng(0), []
    for _ in range(16):
        patches = Image.fromarray(rng.integers(256, size=(30, 40, 3), dtype=np.uint8))
        patches.resize((500, 375), Image.Resampling.BICUBIC).save(file := io.BytesIO(), "JPEG", quality=85)
        photos.append(file.getvalue())
    folder.mkdir()
    for index in range(count):
        (folder / f"{index:06}.jpg").write_bytes(photos[index % len(photos)])


def litert_rate(model, folder):
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(model), num_threads=1)
    interpreter.allocate_tensors()
    [source], result = interpreter.get_input_details(), interpreter.get_output_details()[0]
    files, started = sorted(folder.iterdir())[:100], time.perf_counter()
    for file in files:
        picture = Image.open(file).resize(tuple(source["shape"][2:0:-1]), Image.Resampling.BILINEAR)
        interpreter.set_tensor(source["index"], np.asarray(picture, source["dtype"])[None])
        interpreter.invoke()
        interpreter.get_tensor(result["index"]).argsort()
    return len(files) / (time.perf_counter() - started)


def rates(model, folder, workers, **engine):
    """Records a second: steady, and over the whole job."""
    counts, times = [], []

    def advance(count, total):
        counts.append(count)
        times.append(time.perf_counter())

    summary = run_batch(
        model, folder, output=folder.with_name("out.jsonl"), advance=advance, workers=workers, **engine
    )
    if summary.failures:
        raise SystemExit(summary.failures[0].error)
    # Workers tend to finish their chunks together, so the window holds as many of each one's.
    warm = len(counts) - 1 - 3 * len(counts) // (4 * workers) * workers
    return sum(counts[warm + 1 :]) / (times[-1] - times[warm]), summary.records / summary.seconds


def compare(name, model, folder, workers, **engine):
    measured = {count: rates(model, folder, count, **engine) for count in (1, workers)}
    for count, (steady, whole) in measured.items():
        print(
            f"{name:<10}{count:>8}{steady:>10.0f}{whole:>11.0f}{steady / measured[1][0]:>8.2f}x", flush=True
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("--records", type=int, default=1024)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--no-ray", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_photos(folder := Path(scratch, "photos"), arguments.records)
        run_batch(arguments.model, folder / "000000.jpg", output=Path(scratch, "out.jsonl"))  # Compiles once.
        print(f"{'Records/s':<10}{'Workers':>8}{'Steady':>10}{'Whole job':>11}{'Scaling':>9}")
        print(f"{'LiteRT':<10}{1:>8}{litert_rate(arguments.model, folder):>10.0f}", flush=True)
        compare("Processes", arguments.model, folder, arguments.workers)
        if not arguments.no_ray:
            with ray_session("local", arguments.workers):
                compare("Ray", arguments.model, folder, arguments.workers, ray="local")


if __name__ == "__main__":
    main()
