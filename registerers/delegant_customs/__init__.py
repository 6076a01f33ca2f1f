"""The custom operators that real models use, declared as any other package would declare them."""

from delegant import Registry, hookimpl
from delegant_customs import audio, detection, landmarks, quantized, windows


@hookimpl
def delegant_register_ops(registry: Registry) -> None:
    for module in (audio, detection, landmarks, quantized, windows):
        module.register(registry)
