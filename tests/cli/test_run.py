import io
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

from cli import models
from delegant import GraphBuilder, Model, write_model
from delegant_cli.data.inputs import Scaling
from delegant_cli.data.labels import parse_labels
from delegant_cli.run import run


def fed(model, value, **settings):
    return run(model, value, use_jit=False, **settings).outputs["y"]


def picture(image, format="PNG", **settings):
    image.save(file := io.BytesIO(), format, **settings)
    return file.getvalue()


def recording(samples, rate, subtype="PCM_16", format="WAV"):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=format)
    return file.getvalue()


def test_arrays_in_and_out(cli, installed):
    np.save("x.npy", [1.0, 2.0, 3.0])
    assert "2 4 6" in cli("run", models.doubling(), "x.npy", "-o", "y.npy").stdout
    np.testing.assert_array_equal(np.load("y.npy"), np.float32([[2, 4, 6]]), strict=True)
    shown = cli("run", models.doubling(), "x.npy", "-d", "plain", "-O", "wrong=0", "--json")
    assert shown["outputs"][0]["values"] == [[2.5, 4.5, 6.5]]
    assert "overwrite" in cli("run", models.doubling(), "x.npy", "-o", "x.npy", status=2).stderr


def test_an_outputs_name_never_becomes_a_path(cli):
    np.save("x.npy", [1.0, 2.0, 3.0])
    cli("run", models.doubling(name="../../escape"), "x.npy", "-o", "y.npz")
    assert zipfile.ZipFile("y.npz").namelist() == ["output_0.npy"]
    assert np.load("y.npz")["output_0"].tolist() == [[2, 4, 6]]


def test_a_free_size_is_resized():
    assert fed(models.doubling((-1, 3)), np.ones((5, 3))).shape == (5, 3)


def test_floats_are_quantized_and_integers_are_taken_as_stored():
    model = models.echo((2,), np.int8, (0.5, 10))
    assert fed(model, np.array([1.0, -1000.0])).tolist() == [12, -128]
    assert fed(model, np.array([1, -7])).tolist() == [1, -7]


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (np.zeros((2, 2), np.int32), r"shape \[2, 2\].*takes \[1, 4\]"),
        (np.full(4, 0.5), "float64.*int32"),
        (np.full(4, 2**40), "cannot hold"),
        (np.array(["1"] * 4), "takes int32"),
        (b"", "format is not known"),
        (b"\x93NUMPY\x01\x00\x10\x00{'descr'", "cannot be read"),
        (picture(Image.new("RGB", (4, 4))), "it is a picture"),
        (recording(np.zeros(4), 8000), "--rate"),
        ("absent.npy", "absent.npy: No such file"),
    ],
    ids=range(9),
)
def test_an_input_that_does_not_fit_is_refused(value, cause):
    with pytest.raises(ValueError, match=cause):
        fed(models.echo((1, 4), np.int32), value)


def test_a_pickled_array_is_never_loaded():
    np.save(file := io.BytesIO(), np.array([{}], object))
    with pytest.raises(ValueError, match="cannot be read"):
        fed(models.doubling(), file.getvalue())


def test_the_wrong_number_of_inputs_lists_them(cli):
    assert "'x' float32 [1, 3]" in cli("run", models.doubling(), status=2).stderr


def test_metadata_scales_and_labels(cli):
    Image.new("RGB", (30, 20), (51, 255, 0)).save("leaf.png")
    result = cli("run", models.colours(), "leaf.png", "--top", 2, "--json")
    assert [(found["label"], round(found["score"], 3)) for found in result["top"]] == [
        ("green", 1),
        ("red", 0.2),
    ]
    Path("mine.txt").write_text("rot\ngrün\nblau", "utf-8")
    shown = cli("run", models.colours(), "leaf.png", "--labels", "mine.txt", "--mean", "0,255,-9", "--std", 1)
    assert shown.stdout.splitlines()[1].split() == ["51", "0", "rot"] and "grün" in shown.stdout


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (Image.new("L", (3, 5), 70), [70, 70, 70]),
        (Image.new("I;16", (3, 5), 70 * 257), [70, 70, 70]),
        (Image.new("1", (3, 5), 1), [255, 255, 255]),
        (Image.new("RGBA", (3, 5), (9, 20, 30, 255)), [9, 20, 30]),
        (Image.new("RGBA", (3, 5), (9, 20, 30, 0)), [255, 255, 255]),
        (Image.new("LA", (3, 5), (0, 128)), [127, 127, 127]),
        (Image.new("RGB", (3, 5), (255, 0, 51)).convert("P"), [255, 0, 51]),
        (Image.new("CMYK", (3, 5), (0, 255, 255, 0)), [255, 0, 0]),
    ],
)
def test_pictures_in_every_mode(image, expected):
    content = picture(image, "TIFF" if image.mode == "CMYK" else "PNG")
    assert fed(models.echo((1, 1, 1, 3), np.uint8), content).tolist() == expected


def test_sixteen_bit_pgm_is_scaled():
    assert fed(models.echo((1, 1, 1, 1), np.uint8), b"P5 1 1 65535\n\x46\x46").tolist() == [70]


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_a_rotated_photo_is_turned_upright(format):
    upright = np.arange(6, dtype=np.uint8).reshape(2, 3) * 40
    (exif := Image.Exif())[0x0112] = 6
    content = picture(Image.fromarray(np.rot90(upright)), format, exif=exif)
    assert fed(models.echo((1, 2, 3, 1), np.uint8), content).tolist() == upright.ravel().tolist()


@pytest.mark.parametrize(
    ("shape", "axes"), [((1, 4, 5, 3), (0, 1, 2)), ((1, 3, 4, 5), (2, 0, 1)), ((1, -1, -1, 3), (0, 1, 2))]
)
def test_picture_layouts(shape, axes):
    pixels = np.arange(60, dtype=np.uint8).reshape(4, 5, 3)
    expected = pixels.transpose(axes).ravel().astype(int) - 128
    assert fed(models.echo(shape, np.int8), picture(Image.fromarray(pixels))).tolist() == expected.tolist()


def test_normalization_comes_before_quantization():
    model = models.echo((1, 1, 1, 3), np.int8, (0.1, 5), mean=[100, 110, 120], std=[50])
    assert fed(model, picture(Image.new("RGB", (1, 1), (200, 110, 20)))).tolist() == [25, 5, -15]


@pytest.mark.parametrize(("factor", "expected"), [(1 / 255, [0, 1]), (1.0, [-1, 1])])
def test_without_metadata_the_scaling_is_named(factor, expected):
    builder = GraphBuilder()
    model = builder.to_bytes(builder.op("MUL", builder.input((1, 1, 2, 1)), np.float32(factor), name="y"))
    with pytest.warns(UserWarning, match="--mean"):
        values = fed(model, picture(Image.fromarray(np.uint8([[0, 255]]))))
    np.testing.assert_allclose(values.ravel(), expected, atol=1e-6)


def test_a_cut_picture_is_refused():
    noise = np.random.default_rng(0).integers(256, size=(64, 64, 3), dtype=np.uint8)
    with pytest.raises(ValueError, match="truncated"):
        run(models.colours(), picture(Image.fromarray(noise), "JPEG")[:1500])


def test_damaged_metadata_is_named():
    builder = GraphBuilder()
    graph = builder.graph(builder.op("NEG", builder.input((1,))))
    with pytest.raises(ValueError, match="TFLITE_METADATA"):
        run(write_model(Model((graph,), metadata={"TFLITE_METADATA": b"\xf0" * 9})), np.ones(1))


@pytest.mark.parametrize(
    ("rate", "channels", "subtype", "format"),
    [
        (8000, 1, "PCM_16", "WAV"),
        (44100, 2, "PCM_24", "WAVEX"),
        (48000, 2, "FLOAT", "WAV"),
        (8000, 1, "PCM_U8", "WAV"),
        (16384, 1, "PCM_16", "FLAC"),
    ],
)
def test_sound_is_mixed_and_resampled(rate, channels, subtype, format):
    def tone(rate):
        return 0.4 * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)

    samples = np.outer(tone(rate), [1] if channels == 1 else [0.5, 1.5])
    [window] = fed(models.echo((1, 16000), rate=8000), recording(samples, rate, subtype, format))
    np.testing.assert_allclose(window[50:-50], tone(8000)[50:-50], atol=0.01)


def test_a_long_recording_is_heard_to_its_end():
    content = recording(np.array([0.5, 0, 0, 0.25, 0.5]), 8000)
    prediction = run(models.echo((2,)), content, scaling=Scaling(rate=8000))
    assert prediction.outputs["y"].tolist() == [[0.5, 0], [0, 0.25], [0.5, 0]]
    assert [found.score for found in prediction.top] == pytest.approx([0.3, 0.1])


def test_sound_for_an_integer_input_is_full_scale():
    content = recording(np.int16([-32768, 123, 32767]), 8000)
    assert fed(models.echo((1, 3), np.int16, rate=8000), content).tolist() == [[-32768, 123, 32767]]


@pytest.mark.parametrize(
    "text",
    [
        "cat\nsea lion, big\ndog",
        "\ufeffcat\r\nsea lion, big \r\ndog\r\n\r\n",
        "cat\r\rsea lion, big\r\rdog",
        "0 cat\n1 sea lion, big\n2 dog\n",
        "  2:dog\n  0:cat\n  1:sea lion, big\n",
        "1. cat\n2. sea lion, big\n3. dog\n",
        "0\tcat\n1\tsea lion, big\n2\tdog\n",
        'index,mid,display_name\n0,/m/1,cat\n1,/m/2,"sea lion, big"\n2,/m/3,dog\n',
        '"Display name";"Index"\r\n"cat";"0"\r\n;\r\n"sea lion, big";"1"\r\n"dog";"2"\r\n',
        'id\tname\n1\tcat\n2\t"sea lion,\nbig"\n3\tdog\n',
    ],
)
def test_label_files_as_people_save_them(text):
    assert parse_labels(text.encode(), [3]) == {3: ["cat", "sea lion, big", "dog"]}


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("0 cat\n2 dog", ["cat", "", "dog"]),
        ("cat\n\ndog", ["cat", "", "dog"]),
        ("30 km/h\n50 km/h\n70 km/h", ["30 km/h", "50 km/h", "70 km/h"]),
        ("0.5x\n1.5x\n2.5x", ["0.5x", "1.5x", "2.5x"]),
        ("0\n1\n2", ["0", "1", "2"]),
    ],
)
def test_gaps_and_labels_that_begin_with_numbers(text, labels):
    assert parse_labels(text.encode(), [3]) == {3: labels}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"cat\ndog", "2 labels.*3 classes.*background"),
        (b"a\nb\nc\nd", "4 labels"),
        (b"0 cat\n1 dog", "numbered up to 1"),
        ("a\nb\nc".encode("utf-16"), "UTF-8"),
        (b"", "0 labels"),
    ],
)
def test_labels_that_do_not_fit_are_refused(content, cause):
    with pytest.raises(ValueError, match=cause):
        parse_labels(content, [3])


def test_a_segmentation_gives_each_labels_share():
    builder = GraphBuilder()
    classes = builder.op(
        "ARG_MAX", builder.input((1, 2, 2, 3)), np.int32(3), dtype=np.int32, output_type="INT32"
    )
    model = models.with_metadata(builder.graph(classes), labels="sky\nsea\nsand")
    top = run(model, np.eye(3)[[[2, 2], [2, 0]]]).top
    assert [(found.label, found.score) for found in top] == [("sand", 0.75), ("sky", 0.25)]
    unlabelled = run(builder.to_bytes(classes), np.eye(3)[[[2, 2], [2, 0]]]).top
    assert [(found.index, found.score) for found in unlabelled] == [(2, 0.75), (0, 0.25)]


@pytest.mark.filterwarnings("ignore:The model does not say")
@pytest.mark.parametrize(
    ("model", "file", "labels", "expected"),
    [
        ("mobilenet_v2_224_uint8", "parrot.jpg", None, "macaw"),
        ("mobilenet_v2_224_int8", "parrot.jpg", None, "macaw"),
        ("mobilenet_v1_025_128_uint8", "parrot.jpg", None, "macaw"),
        ("mobilenet_v1_025_224_f32", "parrot.jpg", "imagenet_labels.txt", "macaw"),
        ("ssd_mobilenet_v1_coco_uint8", "cat_720p.jpg", None, "cat"),
        ("yamnet_int8", "yes_1000ms.wav", None, "Speech"),
    ],
)
def test_real_models(corpus, model, file, labels, expected):
    inputs = corpus / "inputs"
    prediction = run(corpus / "models" / f"{model}.tflite", inputs / file, labels=labels and inputs / labels)
    assert prediction.top[0].label == expected
