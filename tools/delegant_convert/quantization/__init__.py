"""Quantizes any float .tflite model. Nothing here needs TensorFlow."""

from delegant_convert.quantization.pipeline import quantize, quantize_model, quantize_with_report
from delegant_convert.quantization.report import Layer, Report
from delegant_convert.quantization.settings import MODES, Settings

__all__ = ["MODES", "Layer", "Report", "Settings", "quantize", "quantize_model", "quantize_with_report"]
