"""How a plugin's failure is reported."""


class PluginError(RuntimeError):
    """A plugin raised, or broke its contract."""


class DelegateWarning(UserWarning):
    """A delegate was rolled back or took nothing. The model still runs."""


def describe(error: BaseException) -> str:
    """An exception's text. A ValueError is a deliberate refusal, whose type would add nothing."""
    return str(error) if isinstance(error, ValueError | PluginError) else f"{type(error).__name__}: {error}"


def failure(plugin: str, phase: str, place: object, error: BaseException, advice: str = "") -> PluginError:
    return PluginError(
        f"{plugin!r} failed to {phase} {place}: {describe(error).rstrip('.')}. {advice}".rstrip()
    )
