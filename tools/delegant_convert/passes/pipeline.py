"""The order in which a conversion runs the passes."""

from collections.abc import Callable, Iterator

from delegant_convert.editing import Draft, Program
from delegant_convert.passes import activations, cleanup, layout, weights, windows

Pass = Callable[[Draft], bool]

# These look for TensorFlow's own spellings, so they come before anything rearranges those.
_FIRST: list[Pass] = [
    cleanup.drop_dead_nodes,
    activations.find_activations,
    activations.find_prelu,
    activations.spell_out_erf,
    windows.fuse_dilation,
    layout.skip_stacking,
]
_UNTIL_SETTLED: list[Pass] = [
    layout.cancel_transposes,
    layout.drop_fills,
    layout.simplify_reshapes,
    weights.lift_over_reshapes,
    weights.fuse_bias,
    weights.fold_batch_norm,
    weights.merge_arithmetic,
    weights.keep_dimensions,
    cleanup.fold_constants,
]
_LAST: list[Pass] = [
    windows.fuse_padding,
    activations.fuse_activations,
    cleanup.drop_dead_nodes,
    cleanup.share_buffers,
    weights.batch_steps,
    layout.separate_outputs,
]


def run_passes(program: Program) -> Iterator[str]:
    """Yields each pass's name once it has run."""

    def run(step: Pass) -> bool:
        return sum(map(step, program.drafts)) > 0

    for step in _FIRST:
        run(step)
        yield step.__name__
    changed = True
    while changed:
        changed = False
        for step in _UNTIL_SETTLED:
            changed |= run(step)
            yield step.__name__
    for step in _LAST:
        run(step)
        yield step.__name__
