"""The one place that imports TensorFlow, which is optional."""

from functools import cache
from importlib import import_module
from typing import Any


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"Reading this model needs {module}, which could not be imported ({error}). "
            "Install it with: pip install 'delegant[convert]'"
        ) from error


def tensorflow() -> Any:
    return require("tensorflow")


@cache
def type_name(code: int) -> str:
    """The format's name for a member of TensorFlow's DataType enumeration."""
    return str(tensorflow().as_dtype(code).base_dtype.name.upper())


@cache
def definition(op: str) -> Any:
    """TensorFlow's OpDef, or None for an op that it does not know."""
    return require("tensorflow.python.framework.op_def_registry").get(op)


def eagerly() -> Any:
    """A context in which ops run at once, even in a program that has turned eager execution off."""
    return tensorflow().__internal__.eager_context.eager_mode()
