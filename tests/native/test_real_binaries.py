"""Binaries that others built for TFLite, unmodified."""

import numpy as np
import pytest
from flatbuffers import flexbuffers

from delegant import GraphBuilder, load_delegate, load_ops
from native.models import owners, with_ops
from oracle import assert_same, invoke, litert, ours, theirs

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
VISION_MODELS = """
    deeplabv3_257_f32 mlperf_resnet8_f32 mlperf_vww_f32 mobilenet_v1_025_224_f32
    mediapipe_face_detection_full_sparse_f16 mediapipe_face_detection_short_f16 mediapipe_face_landmark_f16
    mediapipe_hand_landmark_lite_f16 mediapipe_selfie_segmentation_f16
    mlperf_resnet8_int8 mlperf_vww_int8 mobilenet_v2_224_int8 movenet_lightning_int8
    deeplabv3_mnv2_dm05_uint8 mobilenet_v1_025_128_uint8 mobilenet_v2_224_uint8 ssd_mobilenet_v1_coco_uint8
""".split()  # noqa: SIM905


def noise(shape, dtype, seed=0):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.uniform(-1, 1, shape).astype(dtype)
    return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)


def convolutions(kind):
    dtype = np.float32 if kind == "float16" else np.dtype(kind)
    is_float, zero = np.dtype(dtype).kind == "f", 128 if kind == "uint8" else 0
    builder = GraphBuilder()
    tensor = builder.input((1, 9, 9, 8), dtype, None if is_float else (0.05, zero + 3))
    for op, shape in zip(CONVOLUTIONS, ((8, 3, 3, 8), (1, 3, 3, 8)), strict=True):
        weights = builder.constant(noise(shape, kind), quantization=None if is_float else (0.002, zero))
        if kind == "float16":
            weights = builder.op("DEQUANTIZE", weights, dtype=np.float32, version=3)
        bias = noise(8, np.float32) if is_float else builder.constant(np.arange(8), np.int32, (1e-4, 0))
        tensor = builder.op(op, tensor, weights, bias, stride_w=2, fused_activation_function="RELU")
        tensor = builder.op("REVERSE_V2", tensor, [1])  # XNNPACK leaves this to the host.
    return builder.to_bytes(tensor)


@pytest.fixture
def compare_xnnpack(examples, tflite_runtime):
    def compare(content, in_litert=True):
        adaptor = str(examples / "xnnpack_adaptor.so"), {"library": tflite_runtime}
        mine = ours(content, experimental_delegates=[load_delegate(*adaptor)])
        reference = (
            theirs(content, experimental_delegates=[litert.load_delegate(*adaptor)])
            if in_litert
            else theirs(content, "AUTO")
        )
        for seed in range(2):
            inputs = [noise(d["shape"], d["dtype"], seed) for d in reference.get_input_details()]
            assert_same(invoke(mine, *inputs), invoke(reference, *inputs), 1e-5 if in_litert else 1e-4)
        assert {row.owner for row in mine.placement() if row.op in CONVOLUTIONS} == {"xnnpack_adaptor"}

    return compare


@pytest.mark.parametrize("kind", ["float32", "float16", "int8", "uint8"])
def test_xnnpack_takes_convolutions_and_agrees_with_litert(compare_xnnpack, kind):
    compare_xnnpack(convolutions(kind))


@pytest.mark.parametrize("name", VISION_MODELS)
def test_xnnpack_on_real_models(compare_xnnpack, corpus, name):
    # LiteRT gives no model with an unresolved custom op to a static delegate, so its own XNNPACK runs that.
    compare_xnnpack((corpus / "models" / f"{name}.tflite").read_bytes(), in_litert="selfie" not in name)


def test_xnnpack_loads_by_its_own_symbols(tflite_runtime):
    symbols = {
        "create_symbol": "TfLiteXNNPackDelegateCreate",
        "destroy_symbol": "TfLiteXNNPackDelegateDelete",
    }
    delegate, content = load_delegate(tflite_runtime, **symbols), convolutions("float32")
    interpreter, x = ours(content, experimental_delegates=[delegate]), noise((1, 9, 9, 8), np.float32)
    assert_same(invoke(interpreter, x), invoke(ours(content), x))
    assert owners(interpreter)[0] == delegate.name


@pytest.mark.parametrize("kind", ["float32", "int8"])
def test_tflites_own_kernels_get_temporaries_and_a_cpu_backend(tflite_runtime, kind):
    symbols = {op: f"tflite::ops::builtin::Register_{op}" for op in CONVOLUTIONS}
    kernels, content = load_ops(tflite_runtime, symbols, override=True), convolutions(kind)
    for _ in range(2):  # The second interpreter inherits the first one's backend.
        with with_ops(content, kernels) as interpreter:
            for batch in (1, 3, 1):
                x = noise((batch, 9, 9, 8), kind)
                (mine,), (wanted,) = invoke(interpreter, x), invoke(theirs(content), x)
                np.testing.assert_allclose(mine, wanted, rtol=0, atol=1 if kind == "int8" else 1e-4)
            assert owners(interpreter)[0] == kernels.__name__


def test_tensorflow_text_registers_and_splits_bytes():
    registrar = pytest.importorskip("tensorflow_text", exc_type=ImportError).tflite_registrar
    builder = GraphBuilder()
    empty_map = bytes(flexbuffers.Dumps({}))
    types = (np.uint8, np.int64, np.int32, np.int32)
    outputs = [builder.tensor((1,), dtype) for dtype in types]
    builder.node(
        "TFText>ByteSplitWithOffsets", [builder.input((2,), "STRING")], outputs, raw_options=empty_map
    )
    interpreter = with_ops(builder.to_bytes(*outputs), *registrar.SELECT_TFTEXT_OPS)
    found = invoke(interpreter, np.array([b"hi", "é!".encode()], object))
    assert [part.tolist() for part in found] == [
        [104, 105, 195, 169, 33],
        [0, 2, 5],
        [0, 1, 0, 1, 2],
        [1, 2, 1, 2, 3],
    ]
    assert invoke(interpreter, np.array([b"a"], object))[0].tolist() == [97]


def test_litert_s_own_pybind_registerer_registers():
    registerer = pytest.importorskip("ai_edge_litert.pywrap_genai_ops").GenAIOpsRegisterer
    builder = GraphBuilder()
    query, key, value = (builder.input((1, 2, 1, 4)) for _ in range(3))
    attention = builder.op(
        "odml.scaled_dot_product_attention", query, key, value, builder.input((1, 1, 2, 2)), scale=0.5
    )
    content = builder.to_bytes(attention)
    inputs = [noise((1, 2, 1, 4), np.float32, seed) for seed in range(3)] + [
        np.zeros((1, 1, 2, 2), np.float32)
    ]
    reference = litert.InterpreterWithCustomOps([registerer], model_content=content)
    assert_same(invoke(with_ops(content, registerer), *inputs), invoke(reference, *inputs))
