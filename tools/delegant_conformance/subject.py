"""The plugin under test, as a worker finds it."""

import os
import pkgutil
import runpy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import delegant
from delegant import (
    DELEGATES,
    REGISTERERS,
    Delegate,
    EntryPoint,
    Interpreter,
    InterpreterWithCustomOps,
    Limits,
    Model,
    OpResolverType,
    entry_points,
    load_delegate,
    registered_operators,
)
from delegant_conformance.case import Case, Example
from delegant_conformance.settings import Settings

EXAMPLES = "delegant.examples"


class Misuse(ValueError):
    """The kit was asked for something that it cannot test. That is no verdict on the plugin."""


def _entry_point(group: str, name: str) -> EntryPoint | None:
    return next((point for point in entry_points(group) if point.name == name), None)


def _resolve(reference: str) -> Any:
    """The object that "file.py:name" or "module:name" names."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        if not os.path.isfile(source):
            raise Misuse(f"There is no file {source}.")
        found = runpy.run_path(source, run_name=Path(source).stem).get(name)
    else:
        try:
            found = getattr(pkgutil.resolve_name(f"{source}:"), name, None)
        except ModuleNotFoundError as error:
            if not f"{source}.".startswith(f"{error.name}."):
                raise
            raise Misuse(f"There is no module {source}.") from error
        except ValueError as error:
            raise Misuse(f"{source} is neither a file nor a module.") from error
    if found is None:
        raise Misuse(f"{source} has no {name}.")
    return found


class Subject:
    """A delegate or a registerer. It makes interpreters in which nothing else but the reference runs."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._target = target = self._find(os.fspath(settings.plugin))
        # Creating a delegate may be costly, so one serves to find out which cases deserve their own.
        self.surveyors = self.delegates()
        if self.surveyors:
            self.name = self.surveyors[0].name
        else:
            self.name = target if isinstance(target, str) else target.__name__

    def _find(self, text: str) -> Any:
        """Sets `kind`, and gives what `load_delegate` or `custom_op_registerers` takes, or a class."""
        kind, is_file = self._settings.kind, os.path.isfile(text)
        if is_file and text.endswith(".py"):
            raise Misuse(f"Name the class or the function in the file, as in {text}:Name.")
        self.kind = "delegate"
        if kind != "ops" and _entry_point(DELEGATES, text):
            return text
        if kind != "ops" and is_file and not self._settings.ops:
            return os.path.abspath(text)
        self.kind, library = "ops", text.rpartition(".")[0]
        if kind != "delegate" and _entry_point(REGISTERERS, text):
            return text
        if is_file and self._settings.ops:
            return delegant.load_ops(os.path.abspath(text), self._settings.ops)
        if is_file:
            raise Misuse(f"Name the library's ops with --op, or its registerer as {text}.Symbol.")
        if ":" not in text and os.path.isfile(library):
            return os.path.abspath(text)
        if ":" not in text:
            names = sorted(point.name for group in (DELEGATES, REGISTERERS) for point in entry_points(group))
            raise Misuse(
                f"{text!r} is neither a file nor an installed plugin. Installed: {', '.join(names)}."
            )
        if not callable(target := _resolve(text)):
            raise Misuse(f"{text} is neither a Delegate class nor a function that registers ops.")
        self.kind = "delegate" if isinstance(target, type) and issubclass(target, Delegate) else "ops"
        return target

    def delegates(self) -> list[Delegate]:
        """A new delegate, or for a registerer none."""
        if self.kind == "ops":
            return []
        if not isinstance(self._target, str):
            return [self._target(dict(self._settings.options))]
        symbols = {
            key: name for key in ("create_symbol", "destroy_symbol") if (name := getattr(self._settings, key))
        }
        return [load_delegate(self._target, self._settings.options, **symbols)]

    def open(
        self,
        case: Case,
        delegates: Sequence[Delegate] | None = None,
        model: Model | bytes = b"",
        **settings: Any,
    ) -> Interpreter:
        return InterpreterWithCustomOps(
            custom_op_registerers=[
                *self._settings.registerers,
                *([self._target] if self.kind == "ops" else []),
            ],
            experimental_delegates=self.delegates() if delegates is None else delegates,
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
            delegate_limits={self.name: Limits(skip_nodes=case.kept_off)} if case.kept_off else None,
            model_content=model or case.content,
            strict_delegates=True,
            **settings,
        )

    def reference(self, content: bytes) -> Interpreter:
        return InterpreterWithCustomOps(
            custom_op_registerers=self._settings.registerers,
            model_content=content,
            experimental_op_resolver_type=OpResolverType.BUILTIN_REF,
        )

    def registered_ops(self) -> list[str]:
        return [op.name for op in registered_operators([self._target]) if op.owner == self.name]

    def examples(self) -> list[Example]:
        """Those that the settings name, or else those that the plugin's package declares."""
        if self._settings.examples:
            source = os.fspath(self._settings.examples)
            found = _resolve(source if ":" in Path(source).name else f"{source}:EXAMPLES")
        else:
            point = _entry_point(EXAMPLES, os.fspath(self._settings.plugin))
            found = point.load() if point else []
        if not isinstance(found, list | tuple) or not all(isinstance(each, Example) for each in found):
            raise Misuse("The examples must be a list of delegant_conformance.Example.")
        return list(found)
