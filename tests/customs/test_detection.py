"""TFLite_Detection_PostProcess against LiteRT."""

import numpy as np
import pytest

from delegant import GraphBuilder
from oracle import assert_same, invoke, ours, theirs

DEFAULTS = {
    "max_detections": 10, "max_classes_per_detection": 1, "num_classes": 3, "nms_iou_threshold": 0.5,
    "nms_score_threshold": 0.0, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0,
}  # fmt: skip


def model(dtype, **options):
    builder = GraphBuilder()
    quantizations = [(0.05, 128), (1 / 256, 3), (1 / 255, 0)] if dtype == "uint8" else [None] * 3
    shapes = (1, 1, 4), (1, 1, 3), (1, 4)
    inputs = [builder.input(shape, dtype, q) for shape, q in zip(shapes, quantizations, strict=True)]
    outputs = [builder.tensor(()) for _ in range(4)]
    builder.node("TFLite_Detection_PostProcess", inputs, outputs, DEFAULTS | options)
    return builder.to_bytes(*outputs)


def feed(rng, dtype, boxes, columns, values=4):
    """Scores take few values, so that many tie."""
    offsets, anchors = rng.integers(80, 176, (1, boxes, values)), rng.integers(60, 200, (boxes, 4))
    scores = rng.integers(0, 16, (1, boxes, columns)) * 17
    if dtype == "float32":
        offsets, scores, anchors = (offsets - 128) / 20, scores / 255, anchors / 255
    return [array.astype(dtype) for array in (offsets, scores, anchors)]


def assert_same_detections(content, inputs, options):
    mine, expected = invoke(ours(content), *inputs), invoke(theirs(content, num_threads=1), *inputs)
    # LiteRT leaves unused slots as it found them. Ours are zero.
    per_box = 1 if options.get("use_regular_nms") else options.get("max_classes_per_detection", 1)
    boxes, ranks = np.divmod(np.arange(mine[1].size), per_box)
    for output in expected[:3]:
        output[0, (boxes >= expected[3]) | (ranks >= options.get("num_classes", 3))] = 0
    assert_same(mine, expected, 1e-7)


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("regular", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_detections(dtype, regular, seed):
    rng = np.random.default_rng(seed)
    options = {
        "use_regular_nms": regular,
        "num_classes": int(rng.choice([1, 2, 9, 20])),
        "max_detections": int(rng.choice([1, 10, 100])),
        "max_classes_per_detection": int(rng.choice([1, 1, 3])),
        "detections_per_class": int(rng.choice([2, 100])),
        "nms_iou_threshold": float(rng.choice([0.1, 0.5, 1])),
        "nms_score_threshold": float(rng.choice([-1, 0.25, 0.9, 2], p=[0.3, 0.3, 0.3, 0.1])),
    }
    boxes, columns = [1, 6, 80, 700, 5000][seed % 5], options["num_classes"] + seed % 2
    inputs = feed(rng, dtype, boxes, columns, 6 if seed % 3 == 0 else 4)
    assert_same_detections(model(dtype, **options), inputs, options)


@pytest.mark.parametrize("regular", [False, True])
def test_nan_scores_are_passed_over(regular):
    inputs, options = feed(np.random.default_rng(0), "float32", 12, 4), {"use_regular_nms": regular}
    inputs[1][0, ::2, 2] = inputs[1][0, 5] = np.nan
    assert_same_detections(model("float32", **options), inputs, options)


@pytest.mark.parametrize("regular", [False, True])
def test_no_anchors_give_no_detections(regular):
    inputs = feed(np.random.default_rng(0), "uint8", 0, 4)
    assert not any(output.any() for output in invoke(ours(model("uint8", use_regular_nms=regular)), *inputs))


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"num_classes": 9}, "must score 9 classes"),
        ({"nms_iou_threshold": 0.0}, "nms_iou_threshold"),
        ({"max_detections": "ten"}, "'max_detections' must be a number"),
        ({"max_detections": 2**30}, "past the limit"),
        ({"h_scale": 0.0}, "must not be 0"),
    ],
)
def test_bad_options_are_refused(options, problem):
    with pytest.raises(RuntimeError, match=rf"node 0 \(TFLite_Detection_PostProcess\).*{problem}"):
        invoke(ours(model("float32", **options)), *feed(np.random.default_rng(0), "float32", 5, 4))


def test_anchors_must_fit_the_boxes():
    offsets, scores, anchors = feed(np.random.default_rng(0), "float32", 5, 4)
    with pytest.raises(RuntimeError, match=r"must have shape \[5, 4\]"):
        invoke(ours(model("float32")), offsets, scores, anchors[:4])
    with pytest.raises(RuntimeError, match="negative height"):
        invoke(ours(model("float32")), offsets, scores, -anchors)
