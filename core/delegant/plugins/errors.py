"""How a plugin's failure is reported."""

import sys
import warnings


class PluginError(RuntimeError):
    """A plugin raised, or broke its contract."""


class DelegateWarning(UserWarning):
    """A delegate was rolled back or took nothing. The model still runs."""


def describe(error: BaseException) -> str:
    """An exception's text. A ValueError is a deliberate refusal, whose type would add nothing."""
    if isinstance(error, MemoryError):
        return f"there is not enough memory. {error}"
    return str(error) if isinstance(error, ValueError | PluginError) else f"{type(error).__name__}: {error}"


def failure(plugin: str, phase: str, place: object, error: BaseException, advice: str = "") -> PluginError:
    return PluginError(
        f"{plugin!r} failed to {phase} {place}: {describe(error).rstrip('.')}. {advice}".rstrip()
    )


def warn(message: str) -> None:
    """Warns at the line of the user's that led here."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "delegant":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DelegateWarning, stacklevel=level)
