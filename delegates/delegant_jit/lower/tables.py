"""Finds chains of elementwise operators that make one 8-bit tensor from another through a costly function.

Such a chain is computed for the 256 possible values alone, by its operators' own rules, and then looked up.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from delegant import Node, Tensor
from delegant_jit.fuse.program import Program
from delegant_jit.fuse.values import Value
from delegant_jit.ir.expressions import load

_COSTLY = {"LOGISTIC", "TANH", "GELU", "ELU", "EXP", "LOG"}
_CHEAP = {
    "ABS", "ADD", "DEQUANTIZE", "DIV", "HARD_SWISH", "LEAKY_RELU", "MAXIMUM", "MINIMUM", "MUL", "NEG", "POW",
    "QUANTIZE", "RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "SQUARE", "SUB",
}  # fmt: skip
_LEAST_ELEMENTS = 2048
_LONGEST_CHAIN = 24


class Chain(NamedTuple):
    source: Tensor
    nodes: tuple[Node, ...]

    @property
    def outputs(self) -> Sequence[Tensor]:
        return self.nodes[-1].outputs

    @property
    def present_inputs(self) -> Sequence[Tensor]:
        return [self.source]


def _is_bytes(tensor: Tensor) -> bool:
    return tensor.type in ("INT8", "UINT8")


def _extended(node: Node, chains: dict[int, Chain]) -> Chain | None:
    # Plain integers stay out: a division could fail for a value that the input never has.
    if (node.op not in _COSTLY and node.op not in _CHEAP) or node.outputs[0].type == "INT32":
        return None
    varying = [tensor for tensor in node.present_inputs if tensor.data is None or tensor.size > 1]
    before = [chains.get(tensor.index, Chain(tensor, ())) for tensor in varying]
    if len({chain.source.index for chain in before}) != 1 or not _is_bytes(source := before[0].source):
        return None
    nodes = {earlier.index: earlier for chain in before for earlier in chain.nodes}
    is_long = len(nodes) >= _LONGEST_CHAIN
    return None if is_long or source.size < _LEAST_ELEMENTS else Chain(source, (*nodes.values(), node))


def with_chains(nodes: Sequence[Node], results: Collection[int]) -> list[Node | Chain]:
    """The nodes, with a chain in place of each that ends one, and without those that only chains need."""
    chains: dict[int, Chain] = {}
    for node in nodes:
        if chain := _extended(node, chains):
            chains[node.outputs[0].index] = chain
    needed, found = set(results), []
    for node in reversed(nodes):
        step: Node | Chain = node
        if node.outputs and (chain := chains.get(node.outputs[0].index)):
            if node.outputs[0].index not in needed:
                continue
            if _is_bytes(node.outputs[0]) and any(link.op in _COSTLY for link in chain.nodes):
                step = chain
        needed.update(tensor.index for tensor in step.present_inputs)
        found.append(step)
    return found[::-1]


def looked_up(program: Program, table: Value, keys: Value) -> Value:
    """`table` has an entry for each pattern of a byte's bits."""
    view = program.spill(table, (table.dtype, 0))
    if program.target.machine == "x86_64":
        # See `emit.lookups` for why each row of 16 holds only how it differs from the row before.
        rows = program.reshape(table, (2, 128))
        before = program.pad(
            program.slice(rows, (0, 0), (2, 112)), [(0, 0), (16, 0)], Value.filled((), 0, table.dtype)
        )
        view = program.spill(program.map(lambda a, b: a.apply("^", b), rows, before), (table.dtype, 0))
    if keys.producer:  # An epilogue has too few results at a time to fill a vector with bytes.
        program.spill(keys, (keys.dtype, 0))
    entries = Value.at((), view.with_strides(()))
    return program.map(lambda key, first: load(first.detail, key), keys, entries)
