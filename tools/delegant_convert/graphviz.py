"""Draws graphs as .dot files."""

from collections.abc import Iterable, Iterator, Sequence

from delegant_convert.editing import Draft, Program, Value
from delegant_convert.sources.graph import Entry, Function

# Graphviz acts on backslashes and on HTML entities in a label, so both are escaped.
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "&": "&amp;"})


def _label(*lines: str) -> str:
    visible = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines if line)
    return 'label="' + "\\n".join(line.translate(_ESCAPES) for line in visible) + '"'


def _document(clusters: Iterable[tuple[str, Iterable[str]]]) -> str:
    lines = ["digraph model {", "  node [shape=box];"]
    for number, (name, statements) in enumerate(clusters):
        lines += [
            f"  subgraph cluster_{number} {{",
            f"    {_label(name)};",
            *(f"    {s};" for s in statements),
            "  }",
        ]
    return "\n".join([*lines, "}", ""])


def draw_source(entries: Sequence[Entry]) -> str:
    """TensorFlow's nodes, and those of the functions that they call."""
    names = {entry.function(): entry.key or "main" for entry in entries}
    functions = list(names)
    for function in functions:
        for node in function.schedule:
            functions += [called for called in node.functions if called not in names]
            names.update({called: names.get(called, node.name) for called in node.functions})
    return _document((names[function], _source(function, f"g{n}")) for n, function in enumerate(functions))


def _source(function: Function, prefix: str) -> Iterator[str]:
    ids: dict[str, str] = {}
    for name, _ in function.arguments:
        yield f"{ids.setdefault(name, f'{prefix}_{len(ids)}')} [{_label(name)} shape=ellipse]"
    for node in function.schedule:
        yield f"{ids.setdefault(node.name, f'{prefix}_{len(ids)}')} [{_label(node.op, node.name)}]"
        yield from (f"{ids[name]} -> {ids[node.name]}" for name, _ in node.inputs)


def draw_program(program: Program) -> str:
    return _document((draft.name, _draft(draft, f"g{n}")) for n, draft in enumerate(program.drafts))


def _draft(draft: Draft, prefix: str) -> Iterator[str]:
    sources: dict[Value, str] = {}
    for place, value in enumerate(draft.inputs):
        sources[value] = f"{prefix}_in{place}"
        yield f"{sources[value]} [{_label(value.name)} shape=ellipse]"
    for place, op in enumerate(draft.ops):
        me, fused = f"{prefix}_{place}", op.options.get("fused_activation_function", "NONE")
        constants = [value.describe() for value in op.present_inputs if value not in sources]
        title = op.name if fused == "NONE" else f"{op.name} + {fused}"
        yield f"{me} [{_label(title, *(value.name for value in op.outputs[:1]), *constants)}]"
        yield from (
            f"{sources[x]} -> {me} [{_label(x.describe())}]" for x in op.present_inputs if x in sources
        )
        sources.update(dict.fromkeys(op.outputs, me))
    for place, value in enumerate(draft.outputs):
        name = draft.output_names[place] if draft.output_names else value.name
        yield f"{prefix}_out{place} [{_label(name)} shape=ellipse]"
        if value in sources:
            yield f"{sources[value]} -> {prefix}_out{place} [{_label(value.describe())}]"
