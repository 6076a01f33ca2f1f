"""How a conversion fails."""


class ConverterError(ValueError):
    """The model cannot be expressed as a .tflite file."""
