"""Converts TensorFlow and Keras models to .tflite, and quantizes any float .tflite file."""

from delegant_convert import constants
from delegant_convert.converter import TFLiteConverter, toco_convert_graph_def
from delegant_convert.editing import Value
from delegant_convert.errors import ConverterError
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.lowering.ruleset import Rules
from delegant_convert.options import OpsSet, Optimize, RepresentativeDataset, TargetSpec
from delegant_convert.quantization import quantize
from delegant_convert.sources.graph import SourceNode

TFLiteConverterV2 = TocoConverter = TFLiteConverter

__all__ = [
    "ConverterError", "Emitter", "OpsSet", "Optimize", "RepresentativeDataset", "Rules", "SourceNode",
    "TFLiteConverter", "TFLiteConverterV2", "TargetSpec", "TocoConverter", "Value", "constants",
    "quantize", "toco_convert_graph_def",
]  # fmt: skip
