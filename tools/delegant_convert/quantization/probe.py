"""Runs a program on our interpreter, and shows chosen tensors to a listener, inside loops too."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import replace

import numpy as np

from delegant import InterpreterWithCustomOps, Node, OpResolverType, Registerer, Registry, Signature
from delegant_convert.editing import Op, Program, Value

_OP = "delegant.probe"
Listener = Callable[[Value, np.ndarray], None]
"""The array is the interpreter's own, and holds the value only during the call."""


class Probe:
    """One node at the end of each subgraph reads all that is watched, so the JIT keeps the rest whole."""

    def __init__(
        self,
        program: Program,
        watched: Container[Value],
        listener: Listener,
        compiled: bool,
        registerers: Iterable[Registerer],
    ) -> None:
        drafts, signatures, lists = [], [], []
        for index, draft in enumerate(program.drafts):
            present = (value for op in draft.ops for value in (*op.present_inputs, *op.outputs))
            lists.append([value for value in dict.fromkeys([*draft.inputs, *present]) if value in watched])
            reader = [Op(_OP, lists[-1], [], {}, is_custom=True)] if lists[-1] else []
            drafts.append(replace(draft, ops=draft.ops + reader))
            places = {str(place): place for place in range(len(draft.inputs))}
            signatures.append(Signature(str(index), index, places, {}))

        def read(node: Node, *arrays: np.ndarray) -> None:
            for value, array in zip(lists[node.subgraph], arrays, strict=True):
                listener(value, array)

        def register(registry: Registry) -> None:
            registry.op(_OP, shapes=lambda node: [])(read)

        self._interpreter = InterpreterWithCustomOps(
            [*registerers, register],
            model_content=Program(drafts, signatures).to_model(),
            experimental_op_resolver_type=OpResolverType["AUTO" if compiled else "BUILTIN_REF"],
        )

    def run(self, subgraph: int, arrays: Sequence[np.ndarray]) -> None:
        runner = self._interpreter.get_signature_runner(str(subgraph))
        runner(**{str(place): array for place, array in enumerate(arrays)})
        self._interpreter.reset_all_variables()

    def close(self) -> None:
        self._interpreter.close()
