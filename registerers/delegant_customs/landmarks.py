"""MediaPipe's attention operators: find a region from landmarks, crop it, and map landmarks back.

A transform is a 4x4 matrix, of which only the affine map of (x, y) in the first two rows is used.
"""

import numpy as np

from delegant import Node, Registry, Shape, Tensor
from delegant_customs.checks import count, counts, number, require, require_rank, require_types


def register(registry: Registry) -> None:
    for name, shapes, kernel in (
        ("Landmarks2TransformMatrix", _region_shapes, region_transform),
        ("TransformLandmarks", _landmark_shapes, transform_landmarks),
        ("TransformTensorBilinear", _crop_shapes, crop),
        ("TransformTensor", _crop_shapes, crop),  # The name that version 1 usually has.
    ):
        registry.op(name, versions=(1, 2), shapes=shapes, types=["FLOAT32"], pure=True)(kernel)


def _size_pair(node: Node, name: str) -> tuple[int, int]:
    sizes = counts(node, name)
    require(len(sizes) == 2 and min(sizes) > 0, f"option {name!r} must be a positive height and width")
    return sizes[0], sizes[1]


def _output_size(node: Node, name_in_version_1: str) -> tuple[int, int]:
    if node.version == 1:
        return _size_pair(node, name_in_version_1)
    return count(node, "output_height"), count(node, "output_width")


def _require_single(tensor: Tensor, rank: int) -> None:
    require_rank(tensor, rank)
    require(tensor.shape[0] == 1, f"{tensor} must be a batch of 1")


def _require_transformed(node: Node, rank: int) -> None:
    require_types(node, ["FLOAT32"] * 2, ["FLOAT32"])
    _require_single(node.inputs[0], rank)
    require(node.inputs[1].size == 16, f"{node.inputs[1]} must be one 4x4 matrix")


def _chosen_landmarks(node: Node) -> list[int]:
    """The two that set the rotation, and then those that the region must hold."""
    subset = counts(node, "subset" if node.version == 1 else "subset_idxs")
    require(subset, "the subset of landmarks must not be empty")
    return [*(count(node, f"{side}_rotation_idx", 0, least=0) for side in ("left", "right")), *subset]


def _region_shapes(node: Node) -> list[Shape]:
    require_types(node, ["FLOAT32"], ["FLOAT32"])
    landmarks = node.inputs[0]
    _require_single(landmarks, 4 if node.version == 1 else 3)
    require(
        number(node, "dimensions", 3) == 3 and landmarks.shape[-1] % 3 == 0,
        f"{landmarks} must hold landmarks of 3 dimensions",
    )
    last = max(_chosen_landmarks(node))
    require(last < landmarks.size // 3, f"landmark {last} is out of range for {landmarks}")
    return [(1, 4, 4)]


def _rotation(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def region_transform(node: Node, landmarks: np.ndarray) -> np.ndarray:
    """The map from a crop's pixels to the tilted rectangle that holds the chosen landmarks."""
    points = landmarks.reshape(-1, 3)[_chosen_landmarks(node), :2].astype(np.float64)
    across, down = points[1] - points[0]
    if node.version == 1:
        tilt = np.arctan(down / across)
    else:
        tilt = np.arctan2(down, across) - number(node, "target_rotation_radians", 0)
    turn = _rotation(tilt)
    upright = points[2:] @ turn
    extent, centre = np.ptp(upright, axis=0), turn @ (upright.min(axis=0) + upright.max(axis=0)) / 2
    pixels = np.array(_output_size(node, "output_hw")[::-1])
    if node.version == 1:  # It measures between the centres of corner pixels, and rescales the landmarks.
        pixels -= 1
        zoom = (np.array(_size_pair(node, "input_hw")[::-1]) - 1) / count(node, "landmarks_range")
        margins = np.full(2, number(node, "bbox_size_multiplier"))
    else:
        zoom, margins = np.ones(2), np.array([number(node, "scale_x"), number(node, "scale_y")])
    require(margins.all(), "the region's scale must not be 0")
    linear = zoom[:, None] * turn * (margins * extent / pixels)
    matrix = np.eye(4, dtype=np.float32)
    matrix[:2, :2], matrix[:2, 3] = linear, zoom * centre - linear @ pixels / 2
    return matrix[None]


def _dimensions(node: Node) -> int:
    return count(node, "dimensions", 3) if node.version == 1 else node.inputs[0].shape[-1]


def _landmark_shapes(node: Node) -> list[Shape]:
    _require_transformed(node, 4 if node.version == 1 else 3)
    landmarks, dimensions = node.inputs[0], _dimensions(node)
    require(
        dimensions in (2, 3) and landmarks.shape[-1] % dimensions == 0,
        f"{landmarks} must hold landmarks of 2 or 3 dimensions",
    )
    return [landmarks.shape]


def transform_landmarks(node: Node, landmarks: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    matrix = matrix.reshape(4, 4)
    shift = matrix[:2, 3] * (number(node, "scale", 1) if node.version == 1 else 1)
    points = landmarks.reshape(-1, _dimensions(node)).copy()
    points[:, :2] = points[:, :2] @ matrix[:2, :2].T + shift
    return points.reshape(landmarks.shape)


def _crop_shapes(node: Node) -> list[Shape]:
    _require_transformed(node, 4)
    image = node.inputs[0]
    require(image.size, f"{image} must not be empty")
    require(node.options.get("mode", "bilinear") == "bilinear", "only bilinear sampling is supported")
    return [(1, *_output_size(node, "output_size"), image.shape[3])]


def crop(node: Node, image: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Samples the image where the transform sends each output pixel. Outside the image is 0."""
    per_column, per_row, _, shift = matrix.reshape(4, 4)[:2].T
    if node.version == 2:  # Its coordinates count from a pixel's corner, not its centre.
        shift = shift + (per_column + per_row - 1) / 2
    rows, columns = np.indices((*node.outputs[0].shape[1:3], 1), np.float32, sparse=True)[:2]
    places = columns * per_column + rows * per_row + shift
    last = np.array(image.shape[2:0:-1]) - 1
    inside = ((places >= 0) & (places <= last)).all(axis=2, keepdims=True)
    fractions, wholes = np.modf(np.where(inside, places, 0))
    near = wholes.astype(np.intp)
    (left, top), (right, bottom) = (np.moveaxis(c, 2, 0) for c in (near, np.minimum(near + 1, last)))
    across, down = fractions[..., :1], fractions[..., 1:]
    upper, lower = ((1 - across) * image[:, y, left] + across * image[:, y, right] for y in (top, bottom))
    return np.where(inside, (1 - down) * upper + down * lower, 0)
