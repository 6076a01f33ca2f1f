"""A package that makes an op convertible and runnable."""

import numpy as np

from delegant import hookimpl


@hookimpl
def delegant_register_ops(registry):
    registry.op("Asinh")(lambda node, x: np.arcsinh(x) * node.options["gain"])


@hookimpl
def delegant_register_conversions(rules):
    rules.op("Asinh")(lambda graph, node, x: graph.custom("Asinh", [x], [x], {"gain": 1}))
    rules.op("Tanh")(lambda graph, node, x: x)
