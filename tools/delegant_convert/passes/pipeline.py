"""The order in which a conversion runs the passes."""

from collections.abc import Callable, Iterator
from functools import wraps

from delegant_convert.editing import Draft, Program
from delegant_convert.passes import activations, cleanup, layout, loops, weights, windows

Pass = Callable[[Program], bool]


def _for_each_draft(*steps: Callable[[Draft], bool]) -> list[Pass]:
    def spread(step: Callable[[Draft], bool]) -> Pass:
        return wraps(step)(lambda program: sum(map(step, program.drafts)) > 0)

    return list(map(spread, steps))


# These look for TensorFlow's own spellings, so they come before anything rearranges those.
_FIRST = _for_each_draft(
    cleanup.drop_dead_nodes,
    activations.find_activations,
    activations.find_prelu,
    activations.spell_out_erf,
    windows.fuse_dilation,
    layout.skip_stacking,
)
_UNTIL_SETTLED = _for_each_draft(
    layout.cancel_transposes,
    layout.drop_fills,
    layout.simplify_reshapes,
    weights.keep_dimensions,
    weights.lift_over_reshapes,
    weights.fuse_bias,
    weights.fold_batch_norm,
    weights.merge_arithmetic,
    cleanup.fold_constants,
)
_LAST = [
    *_for_each_draft(windows.fuse_padding, activations.fuse_activations),
    loops.merge_counters,
    loops.hoist_input_weights,
    loops.drop_unused_state,
    loops.repeat_steps,
    *_for_each_draft(
        cleanup.fold_constants,
        cleanup.drop_dead_nodes,
        cleanup.share_buffers,
        weights.batch_steps,
        layout.separate_outputs,
    ),
]


def run_passes(program: Program, unrolling: loops.Unrolling) -> Iterator[str]:
    """Yields each pass's name once it has run."""
    for step in _FIRST:
        step(program)
        yield step.__name__
    changed = True
    while changed:
        changed = False
        for step in _UNTIL_SETTLED:
            changed |= step(program)
            yield step.__name__
    for step in _LAST:
        if step is not loops.repeat_steps or unrolling is not loops.Unrolling.NEVER:
            step(program)
            yield step.__name__
