"""Compares the quantizer's signal-to-noise ratio with that of its peers, on the same calibration data.

Run: python benchmarks/quantization.py trained MODEL.tflite ... --pictures FOLDER
 or: python benchmarks/quantization.py keras [NETWORK ...]

Files are quantized by TensorFlow's post-training quantizer and, if it is installed, by litert-quantizer.
Keras networks go through each side's whole converter. Every result runs in LiteRT, on samples that
calibration did not see. A figure is the float model's output over the error, in decibels; for several
outputs, their mean. Image models get random crops of the pictures, half of which are for calibration.
"""

import argparse
import contextlib
import io
import statistics
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from ai_edge_litert import interpreter as litert
from PIL import Image

import delegant
import delegant_convert
from delegant_convert.editing import Program
from delegant_convert.quantization.preparation import unpack_constants

# What pixels from 0 to 255 are mapped to, by a part of the file's name. Others get -1 to 1.
PIXEL_RANGES = {"resnet8": (0, 255), "vww": (0, 1), "landmark": (0, 1), "selfie": (0, 1)}


def crop(picture, height, width, rng):
    side = int(min(picture.size) * rng.uniform(0.4, 1))
    left, top = (int(rng.integers(size - side + 1)) for size in picture.size)
    part = picture.resize((width, height), Image.Resampling.BILINEAR, (left, top, left + side, top + side))
    return np.asarray(part, np.float32)[None] / 255


def samples_for(name, tensor, pictures, count, rng):
    """Token numbers, crops, or else noise."""
    if tensor.dtype.kind == "i":
        return list(rng.integers(1, 1000, (count, *tensor.shape)).astype(tensor.dtype))
    low, high = next((pair for part, pair in PIXEL_RANGES.items() if part in name), (-1, 1))
    if tensor.rank == 4 and tensor.shape[3] == 3 and pictures:
        units = [crop(pictures[i % len(pictures)], *tensor.shape[1:3], rng) for i in range(count)]
    else:
        units = rng.random((count, *tensor.shape), np.float32)
    return [low + (high - low) * unit for unit in units]


def results(content, samples):
    """Each float output for all of the samples. Integer ends stand for their real values."""
    interpreter, rows = litert.Interpreter(model_content=content), []
    interpreter.allocate_tensors()
    [first] = interpreter.get_input_details()
    for sample in samples:
        if (scale := first["quantization"][0]) and sample.dtype.kind == "f":
            limits = np.iinfo(first["dtype"])
            sample = np.clip(np.rint(sample / scale) + first["quantization"][1], limits.min, limits.max)
        interpreter.reset_all_variables()
        interpreter.set_tensor(first["index"], sample.astype(first["dtype"]))
        interpreter.invoke()
        rows.append([])
        for output in interpreter.get_output_details():
            (scale, zero), values = output["quantization"], interpreter.get_tensor(output["index"])
            if scale or values.dtype.kind == "f":
                rows[-1].append((values.astype(np.float32) - zero) * (scale or 1))
    return [np.stack(column) for column in zip(*rows, strict=True)]


def snr(exact, rounded):
    energies = (
        (np.square(a, dtype=float).sum(), np.square(a - b, dtype=float).sum())
        for a, b in zip(exact, rounded, strict=True)
    )
    return statistics.mean(10 * np.log10(signal / noise) for signal, noise in energies)


def plain_float32(path):
    """Both peers need float32 weights, and litert-quantizer a signature."""
    program = Program.of(delegant.read_model(path))
    for draft in program.drafts:
        unpack_constants(draft)
    main = program.drafts[0]
    outputs = {f"output_{place}": place for place in range(len(main.outputs))}
    signature = delegant.Signature("serving_default", 0, {"x": 0}, outputs)
    return delegant.write_model(replace(program, signatures=[signature], metadata={}).to_model())


def by_delegant(content, mode, samples):
    return delegant_convert.quantize(content, mode, dataset=samples)


def by_tensorflow(content, mode, samples):
    """The two steps that its converter takes after it has a float file."""
    from tensorflow.lite.python import convert
    from tensorflow.lite.python.optimize import calibrator

    content = calibrator.add_intermediate_tensors(content)
    if mode == "int8":
        return convert.mlir_quantize(calibrator.Calibrator(content).calibrate(lambda: ([x] for x in samples)))
    import tensorflow as tf

    return calibrator.Calibrator(content).calibrate_and_quantize(
        lambda: ([x] for x in samples), tf.float32, tf.float32, True, tf.int16, tf.int64
    )


def by_litert_quantizer(content, mode, samples):
    from litert_quantizer import quantizer, recipe

    tool = quantizer.Quantizer(
        content, recipe.static_wi8_ai8() if mode == "int8" else recipe.static_wi8_ai16()
    )
    found = tool.calibrate({"serving_default": [{"x": x} for x in samples]}, num_threads=1)
    return bytes(
        tool.quantize(found, enable_progress_bar=False, enable_progress_report=False).quantized_model
    )


def trained_cases(settings):
    tools = {"ours": by_delegant, "TensorFlow": by_tensorflow, "litert-quantizer": by_litert_quantizer}
    for path in map(Path, settings.names):
        content = plain_float32(path)
        yield (
            path.stem,
            content,
            {name: partial(tool, content, settings.mode) for name, tool in tools.items()},
        )


def keras_cases(settings):
    import conversion
    import networks
    import tensorflow as tf
    import tf_keras

    def converted(lite, source, samples=None):
        converter = source(lite)
        if samples:
            converter.optimizations = [lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([x] for x in samples)
        if samples and settings.mode == "int16x8":
            wide = lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
            converter.target_spec.supported_ops = [wide, lite.OpsSet.TFLITE_BUILTINS]
        return converter.convert()

    for name in settings.names or networks.DEFAULT:
        model = networks.build(tf_keras, name)
        datasets = [networks.samples(model, settings.samples, seed) for seed in (2, 3)]
        with tempfile.TemporaryDirectory() as folder:
            # TensorFlow crashes on an LSTM in int8 unless it comes from a SavedModel.
            source = conversion.source_of(model, "saved_model" if "LSTM" in name else "function", folder)
            tools = {
                "ours": partial(converted, delegant_convert, source),
                "TensorFlow": partial(converted, tf.lite, source),
            }
            yield name, converted(delegant_convert, source), tools, datasets


def with_datasets(cases, settings, pictures):
    for name, content, tools in cases:
        rng, [tensor] = np.random.default_rng(0), delegant.read_model(content).subgraphs[0].inputs
        halves = pictures[::2], pictures[1::2] or pictures
        yield (
            name,
            content,
            tools,
            [samples_for(name, tensor, half, settings.samples, rng) for half in halves],
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kind", choices=["trained", "keras"])
    parser.add_argument("names", nargs="*", metavar="MODEL|NETWORK")
    parser.add_argument("--pictures", type=Path, help="a folder of .jpg and .png files")
    parser.add_argument("--mode", choices=["int8", "int16x8"], default="int8")
    parser.add_argument("--samples", type=int, default=48, help="for calibration, and as many to measure on")
    settings = parser.parse_args()
    files = sorted(settings.pictures.iterdir()) if settings.pictures else []
    pictures = [Image.open(file).convert("RGB") for file in files if file.suffix in (".jpg", ".png")]
    if settings.kind == "keras":
        cases = keras_cases(settings)
    else:
        cases = with_datasets(trained_cases(settings), settings, pictures)
    gains = {}
    for name, content, tools, (calibration, unseen) in cases:
        exact, figures = results(content, unseen), {}
        print(f"{name:42}", end="")
        for label, tool in tools.items():
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    start = time.process_time()
                    quantized, seconds = tool(calibration), time.process_time() - start
                figures[label] = snr(exact, results(quantized, unseen))
                print(f"  {label} {figures[label]:5.1f} dB {seconds:5.2f} s", end="")
            except Exception as error:  # The peers refuse some models, each with errors of its own.
                print(f"  {label} failed ({type(error).__name__})", end="")
        print(flush=True)
        for label in figures.keys() - {"ours"} if "ours" in figures else ():
            gains.setdefault(label, []).append(figures["ours"] - figures[label])
    for label, found in sorted(gains.items()):
        print(f"Against {label}: median {statistics.median(found):+.1f} dB, worst {min(found):+.1f} dB")


if __name__ == "__main__":
    main()
