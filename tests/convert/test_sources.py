"""Each way to hand the converter a model, and the names and shapes that come out."""

import gc
import subprocess
import sys

import numpy as np
import pytest

import delegant
import delegant_convert
import oracle
from convert.checks import assert_matches, details, ops_of, randomize
from delegant_convert import ConverterError, TFLiteConverter, constants, toco_convert_graph_def

X = np.random.default_rng(0).normal(size=(2, 3)).astype(np.float32)


def floats(**shapes):
    return [(name, np.float32, shape, (0, 0)) for name, shape in shapes.items()]


def names(content, side):
    return [name for name, *_ in details(content, side)]


def test_other_names():
    assert delegant_convert.TFLiteConverterV2 is delegant_convert.TocoConverter is TFLiteConverter


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_session_has_its_variables_frozen(tf, v1, use_resource):
    x = v1.placeholder(tf.float32, [None, 3])
    y = x + v1.Variable([1.0, 2.0, 3.0], use_resource=use_resource)
    with v1.Session() as session:
        with pytest.raises(ValueError, match="not initialized"):
            TFLiteConverter.from_session(session, [x], [y])
        session.run(v1.global_variables_initializer())
        converter = TFLiteConverter.from_session(session, [x], [y])
    content = converter.convert()
    assert converter.get_input_arrays() == ["Placeholder"]
    assert details(content, "input") + details(content, "output") == floats(Placeholder=[1, 3], add=[1, 3])
    assert oracle.theirs(content).get_input_details()[0]["shape_signature"].tolist() == [-1, 3]
    assert ops_of(content) == ["ADD"]
    assert_matches(content, [X], X + np.float32([1, 2, 3]))


@pytest.fixture
def graph_def(tf, v1):
    x = v1.placeholder(tf.float32, [None, 3])
    tf.nn.relu(x + x, "last")
    return x.graph.as_graph_def()


@pytest.mark.parametrize("form", ["binary", "text", "text from Windows"])
def test_a_frozen_graph(graph_def, tmp_path, form):
    text = str(graph_def)
    contents = {"binary": graph_def.SerializeToString(), "text": text.encode()}
    (path := tmp_path / "graph.pb").write_bytes(
        contents.get(form, text.replace("\n", "\r\n").encode("utf-8-sig"))
    )
    content = TFLiteConverter.from_frozen_graph(
        path, ["Placeholder"], ["add"], {"Placeholder": [2, 3]}
    ).convert()
    assert details(content, "input") + details(content, "output") == floats(Placeholder=[2, 3], add=[2, 3])
    assert_matches(content, [X], X + X)
    assert_matches(TFLiteConverter.from_frozen_graph(path).convert(), [X], np.maximum(X + X, 0))


def test_a_graph_can_be_cut_at_any_tensor(graph_def):
    content = toco_convert_graph_def(graph_def, [("add", [6])], ["last"], inference_type=constants.FLOAT)
    assert details(content, "input") + details(content, "output") == floats(add=[6], last=[6])
    assert_matches(content, [X.ravel()], np.maximum(X.ravel(), 0))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["nowhere"], ["add", "lost"]), "Invalid tensors 'nowhere,lost' were found."),
        ((["Placeholder"], ["add"], {"x": [1, 3]}), "Invalid tensor 'x' found in tensor shapes map."),
        ((["Placeholder"], ["add"], {"Placeholder": [-2, 3]}), "negative size"),
        ((["add"], ["last"]), "Provide an input shape for input array 'add'."),
        (([], ["add"]), "'Placeholder'.*must be one of the inputs"),
        ((["Placeholder"], []), "at least one output"),
        (("Placeholder", "add"), "list of names"),
    ],
)
def test_wrong_names_and_shapes_are_refused(graph_def, arguments, message):
    with pytest.raises(ValueError, match=message):
        TFLiteConverter.from_graph_def(graph_def, *arguments).convert()


def test_a_setting_that_does_not_exist_is_refused(graph_def):
    with pytest.raises(TypeError, match="no setting 'convert'"):
        toco_convert_graph_def(graph_def, [("add", [6])], ["last"], convert=True)


def test_a_graph_that_is_not_frozen_is_refused(tf, v1):
    y = v1.placeholder(tf.float32, [1]) + v1.Variable([1.0])
    with pytest.raises(ConverterError, match="freeze it"):
        TFLiteConverter.from_graph_def(y.graph.as_graph_def(), ["Placeholder"], ["add"]).convert()


@pytest.mark.parametrize("content", [None, b"", b"bad data", b"\xff" * 9, b"PK\5\6" + bytes(18)])
def test_a_file_that_is_no_model_is_refused_by_name(tf, tmp_path, content):
    path = tmp_path / "model.keras"
    if content is not None:
        path.write_bytes(content)
    for source in ("frozen_graph", "keras_model_file", "saved_model"):
        with pytest.raises((OSError, ValueError), match=r"model\.keras"):
            getattr(TFLiteConverter, f"from_{source}")(path)


def test_a_saved_model_of_version_1(tf, v1, tmp_path):
    b, a = (v1.placeholder(tf.float32, [None, 3], name) for name in ("inputB", "inputA"))
    y = a - b * v1.Variable(2.0)
    with v1.Session() as session:
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "m"), {"x": b, "y": a}, {"z": y})
    for order in (None, ["inputB", "inputA"], ["inputA", "inputB"]):
        content = TFLiteConverter.from_saved_model(tmp_path / "m", order, {"inputB": [2, 3]}).convert()
        assert details(content, "input") == floats(inputA=[1, 3], inputB=[2, 3])
        assert names(content, "output") == ["sub"]
    np.testing.assert_allclose(oracle.theirs(content).get_signature_runner()(x=X, y=X * 5)["z"], X * 3, 1e-5)
    part = TFLiteConverter.from_saved_model(
        tmp_path / "m", ["inputB"], output_arrays=["mul"], tag_set=["serve"]
    )
    assert_matches(part.convert(), [X], X * 2)
    with pytest.raises(ValueError, match="no graph tagged"):
        TFLiteConverter.from_saved_model(tmp_path / "m", tags=["train"])
    with pytest.raises(ValueError, match=r"Invalid tensor 'c' found in tensor shapes map\."):
        TFLiteConverter.from_saved_model(tmp_path / "m", input_shapes={"c": [1]})


@pytest.fixture
def counter(tf):
    class Counter(tf.Module):
        def __init__(self):
            self.total = tf.Variable(10.0)

        @tf.function(input_signature=[tf.TensorSpec([None, 3]), tf.TensorSpec([])], autograph=False)
        def scale(self, x, by):
            return {"scaled": x * by, "offset": x + self.total}

        @tf.function(input_signature=[tf.TensorSpec([])], autograph=False)
        def add(self, amount):
            return self.total.assign_add(amount)

    return Counter()


def assert_counts(content):
    for interpreter in (oracle.theirs(content, "AUTO"), oracle.ours(content, "AUTO")):
        assert interpreter.get_signature_runner("add")(amount=np.float32(5))["output_0"] == 15
        results = interpreter.get_signature_runner("scale")(x=X, by=np.float32(2))
        oracle.assert_same([results["scaled"], results["offset"]], [X * 2, X + 15])


def test_a_saved_model_of_version_2_keeps_its_signatures_and_their_shared_state(tf, counter, tmp_path):
    tf.saved_model.save(counter, tmp_path, {"scale": counter.scale, "add": counter.add})
    assert_counts(TFLiteConverter.from_saved_model(tmp_path).convert())
    content = TFLiteConverter.from_saved_model(tmp_path, signature_keys=["scale"]).convert()
    assert oracle.theirs(content).get_signature_list() == {
        "scale": {"inputs": ["by", "x"], "outputs": ["offset", "scaled"]}
    }
    assert sorted(ops_of(content)) == ["ADD", "MUL"]
    with pytest.raises(ValueError, match="Valid keys are 'add,scale'"):
        TFLiteConverter.from_saved_model(tmp_path, signature_key="other")
    (tmp_path / "variables" / "variables.index").write_bytes(b"cut")
    with pytest.raises(ValueError, match="could not load the SavedModel"):
        TFLiteConverter.from_saved_model(tmp_path)


def test_concrete_functions(counter):
    functions = [counter.scale.get_concrete_function(), counter.add.get_concrete_function()]
    assert_counts(TFLiteConverter.from_concrete_functions(functions, counter).convert())
    content = TFLiteConverter.from_concrete_functions(functions[:1]).convert()
    assert names(content, "input") == ["x", "by"]
    assert list(oracle.theirs(content).get_signature_list()) == ["serving_default"]
    with pytest.raises(ValueError, match="get_concrete_function"):
        TFLiteConverter.from_concrete_functions([counter.scale])


def repeating(keras):
    L = keras.layers
    return randomize(
        keras.Sequential([L.Dense(2, input_shape=[3]), L.RepeatVector(3), L.TimeDistributed(L.Dense(3))])
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("suffix", ["h5", "keras"])
def test_a_keras_file(keras, tmp_path, suffix):
    (model := repeating(keras)).save(path := str(tmp_path / f"model.{suffix}"))
    is_second = keras.__name__ == "tf_keras"
    first, last = (
        ("dense_input", "time_distributed/Reshape_1") if is_second else ("input_layer", "time_distributed")
    )
    content = TFLiteConverter.from_keras_model_file(path).convert()
    assert details(content, "input") + details(content, "output") == floats(
        **{first: [1, 3], last: [1, 3, 3]}
    )
    assert_matches(content, [X], model(X))
    content = TFLiteConverter.from_keras_model_file(path, {first: [2, 3]}).convert()
    assert details(content, "output") == floats(**{last: [2, 3, 3]})
    with pytest.raises(ValueError, match=r"Invalid tensor 'other' found in tensor shapes map\."):
        TFLiteConverter.from_keras_model_file(path, {"other": [2, 3]})


def test_a_keras_file_is_known_by_its_content(keras, tmp_path):
    (model := repeating(keras)).save(str(path := tmp_path / "model.keras"))
    assert_matches(
        TFLiteConverter.from_keras_model_file(path := path.rename(tmp_path / "É.H5")).convert(), [X], model(X)
    )
    path.write_bytes((whole := path.read_bytes())[:-900] + bytes(300) + whole[-600:])
    with pytest.raises(ValueError, match="not a whole Keras model"):
        TFLiteConverter.from_keras_model_file(path)
    model.save_weights(str(path := tmp_path / "model.weights.h5"))
    with pytest.raises(ValueError, match="only weights"):
        TFLiteConverter.from_keras_model_file(path)


def test_a_nested_model_with_several_inputs_and_outputs(keras, tmp_path):
    b, a = (keras.Input([3], name=name) for name in "ba")
    shared = keras.Sequential([keras.Input([3]), keras.layers.Dense(3), keras.layers.Dropout(0.5)])
    ends = [keras.layers.Subtract(name="z")([shared(a), shared(b)]), keras.layers.Dense(1, name="y")(a)]
    model = randomize(keras.Model([b, a], ends))
    content = TFLiteConverter.from_keras_model(model).convert()
    assert names(content, "input") == ["b", "a"]
    assert_matches(content, [X, X * X], model([X, X * X]))
    model.export(tmp_path / "exported")
    exported = TFLiteConverter.from_saved_model(tmp_path / "exported").convert()
    for file, key in ((content, "y"), (exported, "output_1")):
        results = oracle.theirs(file).get_signature_runner("serving_default")(a=X, b=-X)
        oracle.assert_same([results[key]], [np.asarray(model([-X, X])[1])])


def test_a_model_that_takes_and_gives_dictionaries(keras):
    inputs = {name: keras.Input([3], name=name) for name in "ba"}
    model = keras.Model(inputs, {"less": inputs["a"] - inputs["b"], "first": inputs["a"] * 2})
    results = oracle.theirs(TFLiteConverter.from_keras_model(model).convert()).get_signature_runner()(
        a=X, b=-X * 2
    )
    oracle.assert_same([results["less"], results["first"]], [X * 3, X * 2])


def test_a_subclassed_model_must_have_been_called(keras):
    class Doubled(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2)

        def call(self, x):
            return self.dense(x) * 2

    with pytest.raises(ValueError, match="call it once"):
        TFLiteConverter.from_keras_model(model := Doubled())
    expected = model(X)
    assert_matches(TFLiteConverter.from_keras_model(model).convert(), [X], expected)


def test_custom_layers_are_named_by_the_caller(keras, tmp_path):
    class Cubed(keras.layers.Layer):
        def call(self, x):
            return x * x * x

    keras.Sequential([keras.Input([3]), Cubed()]).save(path := str(tmp_path / "model.keras"))
    with pytest.raises(ValueError, match="Cubed"):
        TFLiteConverter.from_keras_model_file(path)
    assert_matches(
        TFLiteConverter.from_keras_model_file(path, custom_objects={"Cubed": Cubed}).convert(), [X], X**3
    )


def test_mixed_precision_is_computed_in_float32(keras):
    def network(policy):
        layers = [keras.layers.Dense(4, "tanh", dtype=policy), keras.layers.Dense(2, dtype=policy)]
        return randomize(keras.Sequential([keras.Input([3]), *layers]))

    assert_matches(
        TFLiteConverter.from_keras_model(network("mixed_float16")).convert(), [X], network("float32")(X)
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_keras_file_converts_inside_a_version_1_graph(tf, keras, tmp_path):
    (model := repeating(keras)).save(path := str(tmp_path / "model.h5"))
    with tf.Graph().as_default():
        content = TFLiteConverter.from_keras_model_file(path).convert()
    assert_matches(content, [X], model(X))


def test_a_keras_model_built_in_a_version_1_graph_needs_its_session(v1):
    keras = pytest.importorskip("tf_keras")
    with pytest.raises(ValueError, match="from_session"):
        TFLiteConverter.from_keras_model(keras.Sequential([keras.layers.Dense(2, input_shape=[3])]))


def test_graphviz_gets_the_graph_before_and_after_and_for_each_pass(graph_def, tmp_path):
    converter = TFLiteConverter.from_graph_def(graph_def)
    converter.dump_graphviz_dir = tmp_path / "new"
    plain = converter.convert()
    before, after = sorted((tmp_path / "new").iterdir())
    assert (before.name, after.name) == ("000_source.dot", "converted.dot")
    assert "AddV2" in before.read_text() and "ADD + RELU" in after.read_text()
    converter.dump_graphviz_video = True
    assert converter.convert() == plain
    fused = [path.name for path in sorted((tmp_path / "new").iterdir()) if "ADD + RELU" in path.read_text()]
    assert fused[0].endswith("_fuse_activations.dot")


def test_conversions_leave_nothing_behind(graph_def):
    def objects_after(count):
        for _ in range(count):
            with oracle.ours(TFLiteConverter.from_graph_def(graph_def).convert(), "AUTO") as interpreter:
                oracle.invoke(interpreter, X)
        gc.collect()
        counts = delegant.counters()["interpreter"]
        return len(gc.get_objects()), counts.created - counts.destroyed

    (before, alive), (after, still_alive) = objects_after(2), objects_after(30)
    assert after - before < 30 and alive == still_alive


def test_without_tensorflow_the_error_says_what_to_install(tmp_path):
    program = "import sys; sys.modules['tensorflow'] = None; import delegant_cli; delegant_cli.main()"
    command = [sys.executable, "-c", program, "convert", tmp_path, "-o", tmp_path / "model.tflite"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install 'delegant[convert]'" in done.stderr and "Traceback" not in done.stderr
