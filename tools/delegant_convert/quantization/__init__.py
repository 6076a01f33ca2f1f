"""Quantizes any float .tflite model. Nothing here needs TensorFlow."""

from delegant_convert.quantization.pipeline import quantize, quantize_model, quantize_with_report
from delegant_convert.quantization.report import Layer, Report
from delegant_convert.quantization.samples import SampleError
from delegant_convert.quantization.settings import MODES, Settings

__all__ = [
    "MODES",
    "Layer",
    "Report",
    "SampleError",
    "Settings",
    "quantize",
    "quantize_model",
    "quantize_with_report",
]
