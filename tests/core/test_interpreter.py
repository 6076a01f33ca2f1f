"""The same programs, run here and in LiteRT."""

import copy
import pickle

import numpy as np
import pytest
from ai_edge_litert import interpreter as litert

import delegant.interpreter
from core_samples import SAMPLES, X, chain, load, permutation, recurrent, string_gather, two_signatures
from delegant import GraphBuilder
from oracle import assert_identical, invoke, ours, theirs


@pytest.fixture(params=[delegant.interpreter, litert], ids=["delegant", "litert"])
def module(request):
    return request.param


def allocated(module, content):
    interpreter = module.Interpreter(model_content=content)
    interpreter.allocate_tensors()
    return interpreter


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("compress", [False, True])
def test_details(name, compress):
    content = SAMPLES[name]()
    mine, wanted = (
        make(content, experimental_compress_quantization_zero_points=compress) for make in (ours, theirs)
    )
    assert_identical(mine._get_ops_details(), wanted._get_ops_details())
    for _ in range(2):
        for method in (
            "get_input_details",
            "get_output_details",
            "get_signature_list",
            "_get_full_signature_list",
            "num_subgraphs",
        ):
            assert_identical(getattr(mine, method)(), getattr(wanted, method)())
        for index in range(mine.num_subgraphs()):
            details = mine.get_tensor_details(index)
            assert_identical(details, wanted.get_tensor_details(index)[: len(details)])
        mine.allocate_tensors(), wanted.allocate_tensors()


def test_every_argument_by_position(module, tmp_path):
    (path := tmp_path / "model.tflite").write_bytes(permutation(np.uint8))
    kind = module.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = module.Interpreter(path, None, [], 2, kind, True, True, False, True, True, True)
    assert invoke(interpreter, np.uint8([[1, 2, 3, 4]]))[0].tolist() == [[4, 3, 2, 1]]
    assert interpreter.experimental_compress_quantization_zero_points
    assert interpreter._delegates == []


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        ({}, "`model_path` or `model_content` must be specified."),
        ({"model_path": "nowhere.tflite"}, "Could not open 'nowhere.tflite'"),
        ({"model_content": b"garbage"}, "The model is not a valid Flatbuffer buffer"),
        ({"model_path": "a", "model_content": b"b"}, "Can't both provide"),
        ({"model_path": "a", "num_threads": 0}, "num_threads should >= 1"),
        ({"model_path": "a", "num_threads": 4.2}, "type of num_threads should be int"),
        ({"model_path": "a", "experimental_op_resolver_type": 1}, "op resolver type: 1"),
    ],
)
def test_bad_arguments(module, arguments, text):
    with pytest.raises(ValueError, match=text):
        module.Interpreter(**arguments)


@pytest.mark.parametrize(
    ("call", "kind", "text"),
    [
        (lambda i: i.get_tensor(4), ValueError, "Invalid tensor index 4 exceeds max tensor index 2"),
        (lambda i: i.tensor(-1)(), ValueError, "Invalid tensor index -1"),
        (lambda i: i.set_tensor(4, X), ValueError, "Invalid tensor index 4"),
        (lambda i: i._get_tensor_details(4, 0), ValueError, "Invalid tensor index 4"),
        (lambda i: i._get_op_details(5), ValueError, "Invalid node index"),
        (lambda i: i.get_tensor_details(-1), ValueError, "subgraph_index is out of range"),
        (lambda i: i.get_tensor(0, 1), ValueError, "subgraph"),
        (
            lambda i: i.set_tensor(0, X.tolist()),
            ValueError,
            "type FLOAT64 but expected type FLOAT32 for input 0",
        ),
        (lambda i: i.set_tensor(0, X.view(np.int32)), ValueError, "type INT32 but expected type FLOAT32"),
        (lambda i: i.set_tensor(0, X[0]), ValueError, "Dimension mismatch. Got 1 but expected 2 for input 0"),
        (lambda i: i.set_tensor(0, X[:, :1]), ValueError, "Got 1 but expected 4 for dimension 1 of input 0"),
        (
            lambda i: i.resize_tensor_input(0, [1, 5], strict=True),
            RuntimeError,
            "only allows mutating unknown",
        ),
        (lambda i: i.resize_tensor_input(0, [4], strict=True), RuntimeError, None),
        (lambda i: i.resize_tensor_input(9, [4]), RuntimeError, None),
        (lambda i: i.resize_tensor_input(0, [[4]]), ValueError, "Shape should be 1D instead of 2"),
        (lambda i: i.get_signature_runner(), ValueError, "model has 0 Signatures"),
        (lambda i: i.get_signature_runner("x"), ValueError, "Invalid signature_key provided"),
    ],
)
def test_a_bad_call_leaves_it_usable(module, call, kind, text):
    interpreter = module.Interpreter(model_content=chain("NEG"))
    invoke(interpreter, X)
    with pytest.raises(kind, match=text):
        call(interpreter)
    np.testing.assert_array_equal(invoke(interpreter, X)[0], -X)


def test_before_allocation(module):
    interpreter = module.Interpreter(model_content=permutation())
    with pytest.raises(RuntimeError, match="Invoke called on model that is not ready"):
        interpreter.invoke()
    with pytest.raises(ValueError, match="Tensor is unallocated"):
        interpreter.set_tensor(0, X)
    with pytest.raises(ValueError, match=r"Run allocate_tensors\(\) first"):
        interpreter.get_tensor(2)
    np.testing.assert_array_equal(interpreter.get_tensor(1), np.eye(4)[::-1])


def test_set_and_get_copy(module):
    interpreter = allocated(module, chain("NEG"))
    for value in (X.copy(), np.repeat(X, 2, 1)[:, ::2], pickle.loads(pickle.dumps(X)), list(X.copy())):
        interpreter.set_tensor(np.int32(0), value)
        value[0][...] = 0
        interpreter.invoke()
        interpreter.get_tensor(1)[...] = 0
        assert_identical(interpreter.get_tensor(1), -X)


def test_an_input_in_fortran_order(module):
    interpreter, x = allocated(module, chain("NEG")), np.arange(8, dtype=np.float32).reshape(2, 4)
    for value in (2 * x, np.asfortranarray(x), x[::-1]):
        assert_identical(invoke(interpreter, value), [-value])


def test_a_scalar_is_a_numpy_scalar(module):
    interpreter = allocated(module, chain("NEG", shape=()))
    for value in (np.float32(2), np.array(2, np.float32)):
        interpreter.set_tensor(0, value)
        interpreter.invoke()
        assert_identical(interpreter.get_tensor(1), np.float32(-2))


def test_views_block_until_they_are_gone(module):
    interpreter = allocated(module, chain("NEG"))
    x, y = interpreter.tensor(0), interpreter.tensor(1)
    for _ in range(2):
        x()[...] = X
        interpreter.invoke()
        part = y()[0, 1:].reshape(3, 1)
        assert not interpreter._safe_to_run()
        for call in (
            interpreter.invoke,
            interpreter._ensure_safe,
            interpreter.allocate_tensors,
            lambda: interpreter.resize_tensor_input(0, [2, 4]),
        ):
            with pytest.raises(RuntimeError, match="There is at least 1 reference"):
                call()
        assert part.ravel().tolist() == [2, -3, 4]
        del part
        assert interpreter._safe_to_run()
    invoke(interpreter, np.ones((3, 4), np.float32))
    assert y().shape == (3, 4)


def test_a_view_outlives_its_interpreter(module):
    interpreter = allocated(module, chain("NEG"))
    invoke(interpreter, X)
    view = interpreter.tensor(1)()
    del interpreter
    np.testing.assert_array_equal(view, -X)


def test_resizing(module):
    interpreter = allocated(module, chain("NEG"))
    for batch in (3, 0, 1, 3):
        interpreter.resize_tensor_input(0, np.array([batch, 4]), strict=True)
        assert interpreter.get_input_details()[0]["shape"].tolist() == [batch, 4]
        with pytest.raises(RuntimeError, match="not ready"):
            interpreter.invoke()
        interpreter.resize_tensor_input(1, [batch, 4])
        interpreter.allocate_tensors()
        [details] = interpreter.get_output_details()
        assert (details["shape"].tolist(), details["shape_signature"].tolist()) == ([batch, 4], [-1, 4])
        assert_identical(invoke(interpreter, X.repeat(batch, 0)), [-X.repeat(batch, 0)])
    interpreter.resize_tensor_input(0, [3, 4])
    interpreter.invoke()


def test_a_resize_that_does_not_fit_can_be_undone(module):
    interpreter = allocated(module, permutation())
    interpreter.resize_tensor_input(0, [1, 5])
    with pytest.raises(RuntimeError):
        interpreter.allocate_tensors()
    assert_identical(invoke(interpreter, X), [X[:, ::-1]])


def test_shapes_that_depend_on_data(module):
    builder = GraphBuilder()
    places = builder.op("WHERE", builder.input((4,), bool), dtype=np.int64, shape=(-1, 1))
    interpreter = allocated(module, builder.to_bytes(builder.op("ADD", places, places)))
    view = interpreter.tensor(2)
    for mask in ([1, 0, 1, 1], [0, 1, 0, 0], [0, 0, 1, 0]):
        assert_identical(invoke(interpreter, np.bool_(mask)), [2 * np.argwhere(mask)])
        assert interpreter.get_output_details()[0]["shape"].tolist() == [sum(mask), 1]
        held = view()
        assert not interpreter._safe_to_run()
        assert_identical(held, 2 * np.argwhere(mask))
        del held


@pytest.mark.parametrize("dtype", [str, object, bytes])
def test_strings(module, dtype):
    words = np.array(["a", "", "two words", "z" if dtype is bytes else "é"], dtype)
    gathered, scalar = invoke(
        allocated(module, string_gather()), words, np.int32([3, 1, 2]), np.array(b"ab\0\0")
    )
    assert_identical(
        gathered, np.array([b"z" if dtype is bytes else "é".encode(), b"", b"two words"], object)
    )
    assert (scalar.shape, scalar.item()) == ((), b"ab\0\0")


def test_signatures(module):
    interpreter = module.Interpreter(model_content=two_signatures())
    subtract, multiply = map(interpreter.get_signature_runner, ("subtract", "multiply"))
    for size in (1, 3, 3, 1):
        x, y = np.arange(size, dtype=np.float32), np.full(size, 2, np.float32)
        assert_identical(multiply(y=y, x=x), {"out": x * y})
        assert_identical(subtract(x=x, y=y), {"out": x - y})
        assert_identical(interpreter.get_tensor(2, 1), x * y)
        assert multiply.get_output_details()["out"]["shape"].tolist() == [size]
    assert list(multiply.get_input_details()) == ["x", "y"]
    for arguments, text in (
        ({"x": x}, "expected 2 vs provided 1"),
        ({"x": x, "z": y}, r"Invalid Input name \(z\)"),
        ({"x": x, "y": np.float64(y)}, "FLOAT64"),
    ):
        with pytest.raises(ValueError, match=text):
            multiply(**arguments)
    del interpreter
    assert_identical(subtract(x=x, y=y), {"out": x - y})


def test_a_subclass_may_use_the_names_that_only_we_have(module):
    class Wrapper(module.Interpreter):
        def __init__(self):
            self.model = self.host = self.graph = "mine"
            super().__init__(model_content=two_signatures())

    wrapper = Wrapper()
    assert list(wrapper.get_signature_list()) == ["subtract", "multiply"]
    assert_identical(wrapper.get_signature_runner("multiply")(x=X[0], y=X[0]), {"out": X[0] ** 2})
    assert (wrapper.model, wrapper.host) == ("mine", "mine")


def test_variables_and_their_reset(module):
    interpreter, x = allocated(module, recurrent()), np.float32([[1, 2]])
    assert [invoke(interpreter, x)[0].tolist() for _ in range(2)] == [[[1, 2]], [[2, 4]]]
    interpreter.reset_all_variables()
    assert invoke(interpreter, x)[0].tolist() == [[1, 2]]
    interpreter.set_tensor(1, 10 * x)
    assert invoke(interpreter, x)[0].tolist() == [[11, 22]]
    interpreter.resize_tensor_input(0, [3, 2])
    assert invoke(interpreter, x)[0].tolist() == [[1, 2]]
    interpreter.resize_tensor_input(1, [3, 2])
    assert invoke(interpreter, x.repeat(3, 0))[0].tolist() == [[1, 2]] * 3


def test_a_sparse_constant_reads_as_stored(module):
    interpreter = allocated(module, SAMPLES["sparse"]())
    assert invoke(interpreter, np.zeros((2, 4), np.float32))[0].tolist() == [[0, 0, 1, 0], [2, 0, 0, 3]]
    assert interpreter.get_tensor(0).tolist() == [1, 2, 3]


def test_four_bit_inputs_are_range_checked(module):
    builder = GraphBuilder()
    interpreter = allocated(module, builder.to_bytes(builder.input((2,), "INT4")))
    assert invoke(interpreter, np.int8([-8, 7]))[0].tolist() == [-8, 7]
    with pytest.raises(ValueError, match="between -8 and 7"):
        interpreter.set_tensor(0, np.int8([8, 0]))


# LiteRT does not do the rest, or does it by accident.


def test_a_runner_takes_what_converts_to_an_array():
    runner = load(two_signatures()).get_signature_runner("multiply")
    assert_identical(runner(x=[1, 2], y=0.5), {"out": np.float32([0.5, 1])})
    assert runner(x=[], y=[])["out"].shape == (0,)
    with pytest.raises(ValueError, match="STRING"):
        runner(x=["1"], y=[1])


def test_strings_may_be_plain_python():
    outputs = invoke(load(string_gather()), ["a", b"b\0", "", "d"], np.int32([1, 0, 2]), "é")
    assert [output.tolist() for output in outputs] == [[b"b\0", b"a", b""], "é".encode()]


def test_an_input_that_was_not_resized_keeps_its_value():
    interpreter = load(two_signatures())
    invoke(interpreter, np.float32([1]), np.float32([5]))
    interpreter.resize_tensor_input(1, [2])
    interpreter.allocate_tensors()
    interpreter.set_tensor(1, np.float32([3, 4]))
    interpreter.invoke()
    assert interpreter.get_tensor(2).tolist() == [2, 3]


@pytest.mark.parametrize("type", ["BFLOAT16", "FLOAT8_E5M2", "STRING"])
def test_a_view_of_any_type_is_guarded(type):
    x = (builder := GraphBuilder()).input((2,), type)
    interpreter = allocated(delegant, builder.to_bytes(x))
    view = interpreter.tensor(0)()[1:]
    assert (view.dtype, interpreter._safe_to_run()) == (x.dtype, False)


def test_a_constant_cannot_be_set():
    interpreter = allocated(delegant, permutation())
    with pytest.raises(ValueError, match="is a constant"):
        interpreter.set_tensor(1, np.eye(4, dtype=np.float32))


@pytest.mark.parametrize("resolver", ["AUTO", "BUILTIN_REF"])
def test_intermediates_are_true_or_refused(resolver):
    content = chain("NEG", "RELU", "NEG", "ABS", "NEG")
    invoke(interpreter := load(content, resolver=resolver), X)
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        interpreter.get_tensor(1)
    invoke(interpreter := load(content, resolver=resolver, experimental_preserve_all_tensors=True), X)
    assert_identical([interpreter.get_tensor(1), interpreter.get_tensor(2)], [-X, np.maximum(-X, 0)])


@pytest.mark.parametrize("duplicate", [pickle.dumps, copy.copy, copy.deepcopy])
def test_it_cannot_be_pickled(duplicate):
    with pytest.raises(TypeError, match="batch API"):
        duplicate(load(permutation()))


def test_a_closed_interpreter_says_so():
    with load(two_signatures()) as interpreter:
        runner, view = interpreter.get_signature_runner("subtract"), interpreter.tensor(0)
        runner(x=X[0], y=X[0]), view()
    interpreter.close()
    calls = interpreter.invoke, interpreter.allocate_tensors, interpreter.placement, view
    for call in (*calls, lambda: interpreter.get_tensor(2), lambda: runner(x=X[0], y=X[0])):
        with pytest.raises(RuntimeError, match="closed"):
            call()
