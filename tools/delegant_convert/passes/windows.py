"""Gives convolutions back the padding and dilation that TensorFlow spells as nodes of their own."""

import numpy as np

from delegant.conventions.windows import slide
from delegant_convert.editing import Draft, Op, Value
from delegant_convert.passes.layout import reshaped

_CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
_RESHAPES = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")


def _behind_reshape(x: Value) -> Value:
    return op.inputs[0] if (op := x.made_by(*_RESHAPES)) else x


def _as_image(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A one-dimensional convolution runs on an image of one row."""
    return (shape[0], 1, *shape[1:]) if len(shape) == 3 else shape


def fuse_dilation(draft: Draft) -> bool:
    """SPACE_TO_BATCH_ND, a convolution and BATCH_TO_SPACE_ND are one dilated convolution."""

    def fuse(draft: Draft, op: Op) -> Value | None:
        if op.name != "BATCH_TO_SPACE_ND" or not (
            conv := _behind_reshape(op.inputs[0]).made_by(*_CONVOLUTIONS)
        ):
            return None
        if not (spread := _behind_reshape(conv.inputs[0]).made_by("SPACE_TO_BATCH_ND")):
            return None
        x, (blocks, pads, other_blocks, crops) = (
            spread.inputs[0],
            (v.data for v in spread.inputs[1:] + op.inputs[1:]),
        )
        if blocks is None or pads is None or crops is None or not np.array_equal(blocks, other_blocks):  # type: ignore[arg-type]
            return None
        steps = [
            conv.options[name] for name in ("stride_h", "stride_w", "dilation_h_factor", "dilation_w_factor")
        ]
        if steps != [1] * 4 or conv.options["padding"] != "VALID" or (crops > pads).any():
            return None
        for outer, inner in ((spread.output, conv.inputs[0]), (op.inputs[0], conv.output)):
            if not (outer.shape and inner.shape) or _as_image(outer.shape)[1:] != inner.shape[1:]:
                return None
        if x.rank != blocks.size + 2 or (image := reshaped(draft, x, _as_image(x.dims))) is None:
            return None
        if (pads - crops).any():
            image = draft.op("PAD", image, np.pad(pads - crops, [(3 - blocks.size, 1), (0, 0)]))
        rates = dict(zip(("dilation_h_factor", "dilation_w_factor"), [1, *blocks.tolist()][-2:], strict=True))
        result = draft.op(conv.name, image, *conv.inputs[1:], type=None, **conv.options | rates)
        return result if x.rank == 4 else draft.op("SQUEEZE", result, squeeze_dims=(1,))

    return draft.rewrite(fuse)


def fuse_padding(draft: Draft) -> bool:
    """Drops a PAD that does what the convolution's SAME padding would."""

    def fuse(draft: Draft, op: Op) -> Value | None:
        if op.name not in _CONVOLUTIONS or op.options["padding"] != "VALID" or not op.inputs[1].is_static:
            return None
        if not (pad := op.inputs[0].made_by("PAD")) or (amounts := pad.inputs[1].data) is None:
            return None
        x, result = pad.inputs[0], op.output.shape
        if not x.shape or not result or min(x.shape[1:3]) < 1 or amounts[[0, 3]].any():
            return None
        for axis, name in ((1, "h"), (2, "w")):
            stride, dilation = op.options[f"stride_{name}"], op.options[f"dilation_{name}_factor"]
            same = slide(x.shape[axis], op.inputs[1].dims[axis], stride, dilation, "SAME")
            if (same.before, same.outputs) != (amounts[axis, 0], result[axis]):
                return None
        return draft.redo(op, [x, *op.inputs[1:]], padding="SAME")

    return draft.rewrite(fuse)
