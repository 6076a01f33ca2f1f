"""Compares the converter with TensorFlow's: the time to convert, and the time that LiteRT takes on each file.

Run: python benchmarks/conversion.py [NETWORK ...]. Times are this process's CPU time, and leave out building,
saving and loading the source model. A ratio is our time over TensorFlow's. The error is the largest
difference from Keras's output, over the largest value in that output.
"""

import argparse
import contextlib
import gc
import importlib
import io
import os
import tempfile
import time

import networks
import numpy as np
import tensorflow as tf
from ai_edge_litert import interpreter as litert

import delegant
import delegant_convert


def source_of(model, kind, folder):
    """A function that takes `tf.lite` or `delegant_convert`, and gives its converter for the model."""
    if kind == "keras":
        return lambda lite: lite.TFLiteConverter.from_keras_model(model)
    function = tf.function(model).get_concrete_function(tf.TensorSpec((1, *model.input_shape[1:])))
    if kind == "function":
        return lambda lite: lite.TFLiteConverter.from_concrete_functions([function])
    owner = tf.Module()
    owner.weights = list(function.variables)
    tf.saved_model.save(owner, folder, function)
    return lambda lite: lite.TFLiteConverter.from_saved_model(folder)


def converted(lite, source, kind, dataset):
    """The file and the seconds that it took. Every compile cache starts empty."""
    with tempfile.TemporaryDirectory() as os.environ["DELEGANT_CACHE_DIR"]:
        gc.collect()  # Or one converter would pay for the garbage that building the network left.
        start = time.process_time()
        converter = source(lite)
        if kind == "saved_model":
            start = time.process_time()
        if dataset:
            converter.optimizations = [lite.Optimize.DEFAULT]
            converter.representative_dataset = lambda: ([sample] for sample in dataset)
        with contextlib.redirect_stdout(io.StringIO()):
            content = converter.convert()
        return content, time.process_time() - start


def prepared(module, content, sample):
    interpreter = module.Interpreter(model_content=content, num_threads=1)
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)
    return interpreter


def error_of(interpreter, expected):
    interpreter.invoke()
    output = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    return np.abs(output - expected).max() / np.abs(expected).max()


def best_times(contents, sample, seconds):
    """Takes turns, so that a busy machine slows all alike."""
    interpreters = [prepared(litert, content, sample) for content in contents]
    best, end = [np.inf] * len(contents), time.process_time() + seconds
    while time.process_time() < end:
        for place, interpreter in enumerate(interpreters):
            interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample)
            start = time.process_time()
            interpreter.invoke()
            best[place] = min(best[place], time.process_time() - start)
    return best


def compare(name, model, source, kind, mode, settings):
    *dataset, sample = networks.samples(model, 1 + settings.samples * (mode == "int8"))
    ours, our_seconds = converted(delegant_convert, source, kind, dataset)
    expected = np.asarray(model(sample))
    errors = [error_of(prepared(module, ours, sample), expected) for module in (litert, delegant)]
    print(f"{name:18} {mode:5} {errors[0]:8.1e} {errors[1]:8.1e} {our_seconds:8.2f}", end="", flush=True)
    has_fused_op = "LSTM" in name and settings.keras == "tf_keras" and kind != "function"
    if dataset and networks.is_recurrent(name) and not has_fused_op:
        print("  TensorFlow crashes on a loop in int8", flush=True)
        return
    try:
        theirs, their_seconds = converted(tf.lite, source, kind, dataset)
        our_run, their_run = best_times([ours, theirs], sample, settings.seconds)
    except Exception as error:  # Its converter refuses some recurrent layers, and has no public error type.
        print(f"  TensorFlow's conversion failed: {type(error).__name__}", flush=True)
        return
    print(
        f" {their_seconds:8.2f} {our_seconds / their_seconds:6.2f}"
        f" {our_run * 1e3:9.3f} {their_run * 1e3:8.3f} {our_run / their_run:6.2f}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=networks.DEFAULT, metavar="NETWORK")
    parser.add_argument("--keras", choices=["tf_keras", "keras"], default="tf_keras")
    parser.add_argument("--source", choices=["function", "keras", "saved_model"])
    parser.add_argument("--modes", nargs="+", choices=["float", "int8"], default=["float", "int8"])
    parser.add_argument("--samples", type=int, default=20, help="for calibration")
    parser.add_argument("--seconds", type=float, default=2, help="to time each pair of files for")
    settings = parser.parse_args()
    keras = importlib.import_module(settings.keras)
    small = networks.build(keras, "Encoder-1-64-4")  # Each converter's first use imports much of itself.
    for lite in (delegant_convert, tf.lite):
        dataset = networks.samples(small, int("int8" in settings.modes))
        converted(lite, source_of(small, "function", None), "function", dataset)
    print(f"{'':24} {'Error':>17} {'Seconds to convert':>24} {'Milliseconds in LiteRT':>25}")
    print(f"{'':24}   LiteRT Delegant     ours       TF  ratio      ours       TF  ratio")
    for name in settings.names:
        model = networks.build(keras, name)
        # TensorFlow is quickest from a function. From one, though, it leaves an LSTM a slow loop.
        kind = settings.source or ("saved_model" if networks.is_recurrent(name) else "function")
        with tempfile.TemporaryDirectory() as folder:
            source = source_of(model, kind, folder)
            for mode in settings.modes:
                compare(name, model, source, kind, mode, settings)


if __name__ == "__main__":
    main()
