"""Times the reference kernels that pick, sort and scatter beside LiteRT's default ones, on one thread."""

import time
import timeit

import numpy as np
from ai_edge_litert import interpreter as litert

import delegant

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.normal(size=shape).astype(np.float32)


def indices(limit, *shape):
    return rng.integers(limit, size=shape, dtype=np.int32)


def cases(n):
    """The op, its inputs, its constants, its output types and its options."""
    rows, pair, window = floats(n, 64), ["FLOAT32", "INT32"], np.int64([[3, 3], [2, 2], [1, 1]])
    yield "TOPK_V2", [floats(4, 16 * n)], [5], pair, {}
    yield "UNIQUE", [floats(n).take(indices(n, 16 * n))], [], pair, {}
    yield "WHERE", [rows > 1], [], ["INT64"], {}
    yield "GATHER", [rows, indices(n, n)], [], pair[:1], {}
    yield "GATHER_ND", [rows, indices(n, n, 1)], [], pair[:1], {}
    yield "SCATTER_ND", [indices(n, n, 1), rows], [[n, 64]], pair[:1], {}
    yield "UNSORTED_SEGMENT_SUM", [rows, indices(8, n)], [8], pair[:1], {}
    yield "SELECT_V2", [rows > 0, rows, rows], [], pair[:1], {}
    yield "STRIDED_SLICE", [rows], [[1, 0], [n, 64], [1, 2]], pair[:1], {}
    yield "MIRROR_PAD", [rows], [[[2, 2], [2, 2]]], pair[:1], {}
    yield "REDUCE_WINDOW", [rows], [0.0, *window], pair[:1], {"reduce_function": "MAXIMUM"}


def microseconds(interpreter, inputs):
    interpreter.allocate_tensors()
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    return min(timeit.repeat(interpreter.invoke, timer=time.process_time, number=3, repeat=7)) / 3 * 1e6


def main():
    for size in (16, 4096):
        for op, inputs, constants, types, options in cases(size):
            builder = delegant.GraphBuilder()
            operands = [builder.input(x.shape, x.dtype) for x in inputs] + constants
            outputs = [builder.tensor((), type) for type in types]
            builder.node(op, operands, outputs, options)
            content, reference = builder.to_bytes(*outputs), delegant.OpResolverType.BUILTIN_REF
            ours = delegant.Interpreter(model_content=content, experimental_op_resolver_type=reference)
            theirs = litert.Interpreter(model_content=content, num_threads=1)
            mine, other = microseconds(ours, inputs), microseconds(theirs, inputs)
            print(f"{op:22} {size:5} rows  {mine:8.0f} us  LiteRT {other:8.0f} us  {other / mine:5.2f}x")


if __name__ == "__main__":
    main()
