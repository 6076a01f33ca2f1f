"""Stretches a tensor's quiet channels, so that they use more of the one grid that all channels share.

A layer with a scale for each output channel can multiply a channel at no cost, and the layers that read it
divide their weights by as much. Ops between them must give the same result either way round.
"""

import math
from collections import Counter
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from delegant_convert.editing import Draft, Op, Program, Value
from delegant_convert.quantization.constraints import (
    Kind,
    activations,
    channel_axis,
    floats,
    kind_of,
    weighted_operands,
)
from delegant_convert.quantization.statistics import Statistics

# A stretched channel never passes the tensor's range, so RELU6 cuts only what the grid would cut anyway.
_TRANSPARENT = (
    "AVERAGE_POOL_2D", "LEAKY_RELU", "MAX_POOL_2D", "PRELU", "RELU", "RELU6", "RESIZE_BILINEAR",
    "RESIZE_NEAREST_NEIGHBOR",
)  # fmt: skip
# A channel takes this power of the room that it has. The rest is kept for values that the dataset lacks.
_SHARE = 0.7
_MOST_ROOM = 256
_MARGIN = 3  # Rounding that is this much fainter than the loud channels' no longer counts.


@dataclass
class Region:
    """Tensors that share their channels, which are their last axis."""

    values: list[Value] = field(default_factory=list)
    writers: list[Op] = field(default_factory=list)
    readers: list[Op] = field(default_factory=list)
    channels: int = 0


def input_channels(op: Op) -> int:
    """How many channels of its input a weighted op tells apart."""
    if op.name == "DEPTHWISE_CONV_2D":  # Runtimes ignore `depth_multiplier`, so files need not get it right.
        return max((op.inputs[0].shape or (1,))[-1], 1)
    return max(op.inputs[1].dims[-1], 1)


def find_regions(program: Program, integer: Container[Op], fixed: Container[Value]) -> list[Region]:
    weighted = [op for draft in program.drafts for op in draft.ops if kind_of(op) is Kind.WEIGHTED]
    uses = Counter(_address(op.inputs[1]) for op in weighted)
    # Weights that several ops share would have to be stored once for each.
    scalable = {op for op in weighted if op in integer and (at := _address(op.inputs[1])) and uses[at] == 1}
    return [region for draft in program.drafts for region in _regions(draft, scalable, integer, fixed)]


def _address(value: Value) -> int:
    return 0 if value.data is None else int(value.data.ctypes.data)


def _regions(
    draft: Draft, scalable: set[Op], integer: Container[Op], fixed: Container[Value]
) -> Iterator[Region]:
    seen = set[Value]()
    for start in (op for op in draft.ops if op in scalable and op.output not in seen):
        region = Region([start.output], channels=start.inputs[1].dims[channel_axis(start)])
        is_closed = True
        seen.add(start.output)
        for value in region.values:
            is_closed &= value.producer is not None and value not in draft.outputs and value not in fixed
            is_closed &= (value.shape or ())[-1:] == (region.channels,)
            for op in filter(None, (value.producer, *value.consumers)):
                if op in scalable and op is value.producer:
                    region.writers.append(op)
                    is_closed &= op.inputs[1].dims[channel_axis(op)] == region.channels
                elif op in scalable:
                    region.readers.append(op)
                    is_closed &= input_channels(op) == region.channels
                elif op in integer and _is_transparent(op):
                    fresh = [v for v in dict.fromkeys(activations(op.inputs + op.outputs)) if v not in seen]
                    seen.update(fresh)
                    region.values += fresh
                else:
                    is_closed = False
        if is_closed:
            yield region


def _is_transparent(op: Op) -> bool:
    x, other = op.inputs[0], op.optional(1)
    setting = other.data if other else None
    if op.name in ("ADD", "SUB"):
        return len(activations(op.inputs)) == 2
    if len(activations(op.inputs)) != 1 or x.data is not None or not x.shape:
        return False
    if op.name == "MEAN":
        return setting is not None and not np.isin(setting, (-1, x.rank - 1)).any()
    if op.name in ("PAD", "MIRROR_PAD"):
        return setting is not None and not setting[-1].any()
    return op.name in _TRANSPARENT or op.name in ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")


def equalize(region: Region, statistics: Mapping[Value, Statistics]) -> None:
    seen = [statistics[value] for value in region.values if value in statistics]
    if not seen or not all(found.extent.is_finite for found in seen):
        return
    room = np.minimum.reduce([_room(found) for found in seen])
    gains = np.minimum(room**_SHARE, _worthwhile(region, room)).astype(np.float32)
    for found in seen:
        found.scale_channels(gains)
    for op in region.writers:
        for value in floats(list(weighted_operands(op)[1:])):  # type: ignore[arg-type]
            is_first_axis = value is op.inputs[1] and channel_axis(op) == 0
            _scale(op, value, gains.reshape(-1, *(1,) * (value.rank - 1)) if is_first_axis else gains)
    for op in region.readers:
        _scale(op, op.inputs[1], np.repeat(1 / gains, op.inputs[1].dims[-1] // region.channels))


def _worthwhile(region: Region, room: np.ndarray) -> np.ndarray:
    """The gains past which the readers hear less of a channel's rounding than of the loud channels'.

    A channel that is quiet by design has large weights to match. One that the dataset merely failed to
    excite does not, and is left its room.
    """
    weights = np.zeros(region.channels)
    for op in region.readers:
        kernel = op.inputs[1].value
        columns = kernel.reshape(-1, kernel.shape[-1])
        squares = np.einsum("ij,ij->j", columns, columns).reshape(region.channels, -1).sum(axis=1)
        weights += squares / (squares.sum() or 1)
    loud = np.average(weights, weights=room**-2)
    return np.asarray(np.maximum(_MARGIN * np.sqrt(weights / (loud or 1)), 1))


def _room(statistics: Statistics) -> np.ndarray:
    """By how much each channel could grow before it passed the tensor's range."""
    used = np.full(statistics.means.shape, 1 / _MOST_ROOM)
    for peaks in (-statistics.lows.min(axis=0), statistics.highs.max(axis=0)):
        if (end := peaks.max()) > 0:
            used = np.maximum(used, peaks / end)
    # Even among equal channels, one's peak falls short of the peak of all, the more so the less was seen.
    luck = math.log(statistics.count + 1) / math.log(statistics.count / len(used) + 1)
    return np.asarray(np.maximum(1 / (used * luck), 1))


def _scale(op: Op, constant: Value, factors: np.ndarray) -> None:
    scaled = Value(constant.type, constant.shape, constant.value * factors, constant.name)
    op.set_input(op.inputs.index(constant), scaled)
