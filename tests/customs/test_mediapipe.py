"""MediaPipe's operators: against LiteRT's default delegate, or against their geometry where it has none."""

import struct

import numpy as np
import pytest

from delegant import GraphBuilder
from oracle import assert_same, invoke, ours, theirs

SAME, VALID = 1, 2


def noise(*shape):
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


def assert_delegate_agrees(content, *inputs):
    assert_same(invoke(ours(content), *inputs), invoke(theirs(content, "AUTO"), *inputs))


def transposed(shape, taps, strides, padding, sizes):
    builder = GraphBuilder()
    inputs, output = (
        [builder.input(shape), noise(4, *taps, 3), noise(4)],
        builder.tensor((shape[0], *sizes, 4)),
    )
    options = struct.pack("<3i", padding, *strides[::-1])
    builder.node("Convolution2DTransposeBias", inputs, [output], raw_options=options)
    return builder.to_bytes(output)


@pytest.mark.parametrize(
    ("taps", "strides", "padding", "sizes"),
    [
        ((2, 2), (2, 2), SAME, (10, 8)),
        ((4, 3), (2, 3), SAME, (10, 12)),
        ((3, 3), (2, 2), SAME, (9, 7)),
        ((3, 2), (1, 1), SAME, (5, 4)),
        ((3, 4), (2, 1), VALID, (11, 7)),
    ],
)
def test_transposed_convolution(taps, strides, padding, sizes):
    assert_delegate_agrees(transposed((2, 5, 4, 3), taps, strides, padding, sizes), noise(2, 5, 4, 3))


def test_transposed_convolution_follows_a_resize():
    x = noise(2, 7, 3, 3)
    stored, fitting = (
        transposed(s, (2, 2), (2, 2), SAME, (2 * s[1], 2 * s[2])) for s in ((1, 4, 4, 3), x.shape)
    )
    assert_same(invoke(ours(stored), x), invoke(theirs(fitting, "AUTO"), x))


def pool_options(taps, padding=SAME, strides=None, activation=0):
    return struct.pack("<10i", padding, *(strides or taps)[::-1], *taps[::-1], activation, 0, 0, 0, 0)


def pooling(shape, taps, unpools=False, **options):
    builder, options = GraphBuilder(), pool_options(taps, **options)
    small = (shape[0], -(-shape[1] // taps[0]), -(-shape[2] // taps[1]), shape[3])
    outputs = [builder.tensor(small), builder.tensor(small)]
    builder.node("MaxPoolingWithArgmax2D", [builder.input(shape)], outputs, raw_options=options)
    if unpools:
        large = builder.tensor((shape[0], small[1] * taps[0], small[2] * taps[1], shape[3]))
        builder.node("MaxUnpooling2D", outputs, [large], raw_options=options)
        outputs = [large]
    return builder.to_bytes(*outputs)


@pytest.mark.parametrize("taps", [(2, 2), (2, 3), (4, 1)])
@pytest.mark.parametrize("shape", [(2, 8, 6, 5), (1, 7, 5, 2)])
def test_pooled_values(taps, shape):
    x, content = noise(*shape), pooling(shape, taps)
    assert_same(invoke(ours(content), x)[:1], invoke(theirs(content, "AUTO"), x)[:1])


@pytest.mark.parametrize("taps", [(2, 2), (2, 3), (4, 1)])
def test_unpooling_puts_the_maxima_back(taps):
    assert_delegate_agrees(pooling((2, 8, 6, 5), taps, unpools=True, padding=VALID), noise(2, 8, 6, 5))


def test_float_indices_count_along_rows_and_take_the_first_of_equals():
    x = np.float32([[1, 9, 2], [9, 3, -4], [-1, -2, 7]]).reshape(1, 3, 3, 1)
    content = pooling(x.shape, (2, 2), padding=VALID, strides=(1, 1), activation=3)
    values, indices = invoke(ours(content), x)
    assert values.ravel().tolist() == [6, 6, 6, 6]
    np.testing.assert_allclose(indices.ravel(), [1.1, 0.1, 0.1, 3.1])


@pytest.mark.parametrize("index", [-1, 4, np.nan])
def test_unpooling_refuses_an_index_outside_the_window(index):
    builder, one = GraphBuilder(), np.ones((1, 1, 1, 1), np.float32)
    output = builder.tensor(())
    builder.node(
        "MaxUnpooling2D", [one, builder.input(one.shape)], [output], raw_options=pool_options((2, 2))
    )
    with pytest.raises(RuntimeError, match=r"MaxUnpooling2D.*out of range"):
        invoke(ours(builder.to_bytes(output)), one * index)


def run(op, version, *inputs, **options):
    builder = GraphBuilder()
    output = builder.op(op, *(builder.input(x.shape) for x in inputs), version=version, **options)
    return invoke(ours(builder.to_bytes(output)), *inputs)[0]


def affine(a, b, x, c, d, y):
    return np.float32([[[a, b, 0, x], [c, d, 0, y], [0, 0, 1, 0], [0, 0, 0, 1]]])


def turn(angle):
    return affine(np.cos(angle), -np.sin(angle), 0, np.sin(angle), np.cos(angle), 0)


def test_transform_landmarks():
    matrix, points = affine(0, -2, 10, 3, 1, 20), np.float32([[[1, 2, 3], [4, 5, 6]]])
    assert run("TransformLandmarks", 2, points, matrix).tolist() == [[[6, 25, 3], [0, 37, 6]]]
    assert run("TransformLandmarks", 2, points[..., :2], matrix).tolist() == [[[6, 25], [0, 37]]]
    flat = points.reshape(1, 1, 1, 6)
    assert run("TransformLandmarks", 1, flat, matrix, scale=0.5).ravel().tolist() == [1, 15, 3, -5, 27, 6]
    assert run("TransformLandmarks", 1, flat, matrix, dimensions=2).ravel().tolist() == [6, 25, 2, 33, -2, 41]


@pytest.mark.parametrize(
    ("op", "version", "options"),
    [
        ("TransformTensor", 1, {"output_size": [6, 9], "mode": "bilinear"}),
        ("TransformTensorBilinear", 1, {"output_size": [6, 9]}),
        ("TransformTensorBilinear", 2, {"output_height": 6, "output_width": 9}),
    ],
)
def test_crop_samples_a_bilinear_surface_exactly(op, version, options):
    def surface(x, y):
        return np.stack((x * y + 1, 2 * x - y), axis=-1)[None].astype(np.float32)

    image, half = surface(*np.indices((5, 7))[::-1]), (version - 1) / 2
    rows, columns = np.indices((6, 9)) + half
    x, y = 0.75 * columns - 0.5 * rows + 1 - half, 0.25 * columns + 0.5 * rows - 0.25 - half
    inside = (x >= 0) & (x <= 6) & (y >= 0) & (y <= 4)
    assert 0 < inside.mean() < 1
    cropped = run(op, version, image, affine(0.75, -0.5, 1, 0.25, 0.5, -0.25), **options)
    assert_same([cropped], [surface(x, y) * inside[..., None]])


def tilted_landmarks(angle):
    """A 40 by 10 rectangle around (70, 50): two along its top, a far one to ignore, and two at its foot."""
    corners = np.float32([[-20, -5, 7], [20, -5, 8], [99, 99, 0], [-3, 5, 9], [0, 0, 0]])
    return corners @ turn(angle)[0, :3, :3].T + np.float32([70, 50, 0])


@pytest.mark.parametrize(("angle", "target"), [(0, 0), (0.4, 0), (2.5, 0), (-1, np.pi / 2)])
def test_region_transform_version_2(angle, target):
    options = {"left_rotation_idx": 0, "right_rotation_idx": 1, "subset_idxs": [0, 1, 3]}
    options |= {"output_height": 8, "output_width": 16, "scale_x": 1.5, "scale_y": 2.0}
    landmarks = tilted_landmarks(angle)[None]
    matrix = run("Landmarks2TransformMatrix", 2, landmarks, target_rotation_radians=float(target), **options)
    width, height = (10, 40) if target else (40, 10)
    centred = affine(1.5 * width / 16, 0, 0, 0, 2 * height / 8, 0) @ affine(1, 0, -8, 0, 1, -4)
    assert_same([matrix], [affine(1, 0, 70, 0, 1, 50) @ turn(angle - target) @ centred])


@pytest.mark.parametrize(("angle", "tilt"), [(0.4, 0.4), (2.5, 2.5 - np.pi)])
def test_region_transform_version_1(angle, tilt):
    options = {"left_rotation_idx": 0, "right_rotation_idx": 1, "subset": [0, 1, 3, 4], "dimensions": 3}
    options |= {
        "input_hw": [33, 65],
        "output_hw": [9, 17],
        "landmarks_range": 200,
        "bbox_size_multiplier": 1.5,
    }
    matrix = run("Landmarks2TransformMatrix", 1, tilted_landmarks(angle).reshape(1, 1, 1, -1), **options)
    # The definition goes through coordinates that run from -1 to 1 over the crop and over the input.
    placed = (
        affine(1, 0, 70 / 100 - 1, 0, 1, 50 / 100 - 1) @ turn(tilt) @ affine(60 / 200, 0, 0, 0, 15 / 200, 0)
    )
    assert_same([matrix], [affine(32, 0, 32, 0, 16, 16) @ placed @ affine(2 / 16, 0, -1, 0, 2 / 8, -1)])


def test_a_landmark_out_of_range_is_refused():
    with pytest.raises(RuntimeError, match="landmark 5 is out of range"):
        run("Landmarks2TransformMatrix", 2, tilted_landmarks(0)[None], subset_idxs=[0, 5])
