"""Operators that compute: elementwise, convolutions, pools, reductions and quantization."""

from delegant_builtins.arithmetic import (
    binary,
    conversions,
    convolution,
    matmul,
    normalization,
    pools,
    reductions,
)

FAMILIES = [
    module.family for module in (binary, conversions, convolution, matmul, normalization, pools, reductions)
]
