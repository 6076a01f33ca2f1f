"""Walks a model's entries and the functions that they call, applying a rule to each node."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

from delegant import Signature
from delegant_convert import rules as _rules  # noqa: F401  Importing them declares them.
from delegant_convert.editing import Draft, Program, Value
from delegant_convert.errors import ConverterError
from delegant_convert.lowering.emitter import Emitter
from delegant_convert.lowering.ruleset import Rule, Rules, builtin, installed_rules
from delegant_convert.lowering.state import BecameMutable, State
from delegant_convert.passes.loops import Unrolling
from delegant_convert.rules.custom import as_custom_op
from delegant_convert.sources.graph import Entry, Function, Resource, SourceNode


class _NoRule(Exception):
    pass


def lower(
    entries: Sequence[Entry], own_rules: Rules, allow_custom_ops: bool, unrolling: Unrolling
) -> Program:
    mutable: list[Resource] = []
    while True:
        lowering = Lowering(own_rules, allow_custom_ops, unrolling, mutable)
        try:
            return lowering.run(entries)
        except BecameMutable as found:
            mutable.append(found.resource)  # Its earlier reads were taken for constants.
        except _NoRule:
            raise lowering.missing_rules(entry.function() for entry in entries) from None


class Lowering:
    def __init__(
        self, own_rules: Rules, allow_custom_ops: bool, unrolling: Unrolling, mutable: Sequence[Resource]
    ) -> None:
        self._rules, self._allow_custom_ops = builtin.by_op | own_rules.by_op, allow_custom_ops
        self._trusts_shapes = True
        self.unrolling = unrolling
        self.program = Program(description="Converted by Delegant")
        self.state = State(mutable)

    def run(self, entries: Sequence[Entry]) -> Program:
        graphs = [
            self.new_graph(entry.key if len(entries) > 1 and entry.key else "main")[1] for entry in entries
        ]
        for index, (entry, graph) in enumerate(zip(entries, graphs, strict=True)):
            self._lower_entry(entry, graph)
            if entry.key:
                inputs, outputs = (
                    {key: place for place, key in enumerate(keys)}
                    for keys in (entry.input_keys, entry.output_keys)
                )
                self.program.signatures.append(Signature(entry.key, index, inputs, outputs))
        self.state.initialize(graphs)
        return self.program

    def new_graph(self, name: str) -> tuple[int, Emitter]:
        self.program.drafts.append(Draft(name))
        return len(self.program.drafts) - 1, Emitter(self.program.drafts[-1], self)

    def _lower_entry(self, entry: Entry, graph: Emitter) -> None:
        self._trusts_shapes, draft = entry.trusts_shapes, graph.draft
        for input in entry.inputs:
            if input.shape is None:
                raise ValueError(f"Provide an input shape for input array '{input.name}'.")
            draft.inputs.append(Value(input.type, name=input.name))
            draft.inputs[-1].refine(input.shape)
        captured = [
            item if isinstance(item, Resource) else graph.constant(item) for item in entry.captured.values()
        ]
        results = self.call(graph, entry.function(), [*draft.inputs, *captured], "")
        for (name, _), result in zip(entry.outputs, results, strict=True):
            if not isinstance(result, Value):
                raise ConverterError(f"The output {name!r} is not a tensor.")
            draft.outputs.append(result)
            draft.output_names.append(name)

    def call(self, graph: Emitter, function: Function, arguments: Sequence[Any], scope: str) -> list[Any]:
        """Builds a function's nodes in place. Arguments are values, tensor lists or resources."""
        found, outer = dict(zip(function.arguments, arguments, strict=True)), graph.scope
        for node in function.schedule:
            graph.scope = f"{scope}/{node.name}" if scope else node.name
            try:
                results = self._rule(node)(graph, node, *(_take(found, port) for port in node.inputs))
            except ConverterError:
                raise
            except (ValueError, TypeError, IndexError) as error:
                hint = "" if self._trusts_shapes else " The model was built for inputs of other shapes."
                raise ConverterError(f"Cannot convert {graph.scope!r} ({node.op}): {error}.{hint}") from error
            for index, result in enumerate(results if isinstance(results, list | tuple) else [results]):
                if isinstance(result, Value) and not result.is_static and self._trusts_shapes:
                    result.refine(node.output_shapes[index] if index < len(node.output_shapes) else None)
                found.setdefault((node.name, index), result)
        graph.scope = outer
        return [_take(found, port) for port in function.results]

    @cached_property
    def _installed(self) -> tuple[dict[str, Rules], list[str]]:
        return installed_rules()

    def _find(self, op: str) -> Rule | None:
        """Plugins are loaded only for an op that has no rule, so installing one changes no conversion."""
        if op not in self._rules:
            offers = {
                name: rules.by_op[op] for name, rules in self._installed[0].items() if op in rules.by_op
            }
            if len(offers) > 1:
                raise ConverterError(
                    f"The plugins {' and '.join(map(repr, offers))} both convert {op}. Uninstall one."
                )
            if not offers and not self._allow_custom_ops:
                return None
            self._rules[op] = next(iter(offers.values()), as_custom_op)
        return self._rules[op]

    def _rule(self, node: SourceNode) -> Callable[..., Any]:
        if (rule := self._find(node.op)) is None:
            raise _NoRule
        return rule

    def missing_rules(self, functions: Iterable[Function]) -> ConverterError:
        places: dict[str, list[str]] = {}
        pending = list(functions)
        for function in pending:
            for node in function.schedule:
                pending += [called for called in node.functions if called not in pending]
                if self._find(node.op) is None:
                    places.setdefault(node.op, []).append(node.name)
        lines = [
            f"  {op}, at {names[0]!r}" + (f" and {len(names) - 1} more" if names[1:] else "")
            for op, names in sorted(places.items())
        ]
        advice = (
            "Install a package that converts them, add rules with converter.rules.op, "
            "or set allow_custom_ops to write them as custom ops."
        )
        return ConverterError(
            "\n".join(["These TensorFlow ops have no conversion rule:", *lines, advice, *self._installed[1]])
        )


def _take(found: dict[tuple[str, int], Any], port: tuple[str, int]) -> Any:
    if found.get(port) is None:
        raise ConverterError(f"Output {port[1]} of {port[0]!r} is used, and its rule gives no such output.")
    return found[port]
