"""Operators that compute: elementwise, convolutions, pools, reductions and quantization."""

from delegant_builtins.arithmetic import (
    activations,
    binary,
    comparisons,
    conversions,
    convolution,
    matmul,
    normalization,
    pools,
    reductions,
    resize,
    unary,
)

FAMILIES = [
    module.family
    for module in (
        activations,
        binary,
        comparisons,
        conversions,
        convolution,
        matmul,
        normalization,
        pools,
        reductions,
        resize,
        unary,
    )
]
