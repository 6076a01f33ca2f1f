import io
import json
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cli import models
from cli.fixture_plugins import Plain
from delegant import GraphBuilder, counters
from delegant_cli.batch import BatchRunner, run_batch, worker

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def rows(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def write_numbers(path, count, **settings):
    pq.write_table(
        pa.table({"id": range(count), "x": [[i, 0.0, 1.0] for i in range(count)]}), path, **settings
    )


def test_a_batch_keeps_its_other_columns_and_its_good_rows():
    values = np.array([np.ones(3), np.ones(2), None, np.arange(3)], object)
    result = BatchRunner(models.doubling())({"id": np.arange(4), "x": values, "y": np.zeros(4)})
    assert list(result) == ["id", "y", "model_y", "error"]
    np.testing.assert_array_equal(result["model_y"], [[2] * 3, [np.nan] * 3, [np.nan] * 3, [0, 2, 4]])
    assert [bool(error) for error in result["error"]] == [False, True, True, False]
    assert "shape [2]" in result["error"][1]


def test_empty_and_ragged_batches():
    assert BatchRunner(models.doubling())({"data": np.ones((0, 3))})["y"].shape == (0, 3)
    result = BatchRunner(models.doubling((-1,)))({"x": [np.ones(2), np.ones(5)]})
    assert [row.tolist() for row in result["y"]] == [[2] * 2, [2] * 5]


def test_encoded_pictures_get_labels():
    Image.new("RGB", (9, 9), "blue").save(file := io.BytesIO(), "PNG")
    result = BatchRunner(models.colours())({"path": ["a", "b"], "bytes": [file.getvalue(), b"junk"]})
    assert result["label"].tolist() == ["blue", ""] and result["score"][0] == pytest.approx(1)


def test_text_in_a_row_is_never_a_path(tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones(3))
    assert "takes float32" in BatchRunner(models.doubling())({"x": [str(path)]})["error"][0]


def test_no_record_sees_anothers_state():
    builder = GraphBuilder()
    state, one = builder.tensor((1, 1), is_variable=True), np.ones((1, 1), np.float32)
    total = builder.op("RNN", builder.input((1, 1)), one, one, np.float32([0]), state, name="y")
    assert BatchRunner(builder.to_bytes(total))({"x": np.ones((3, 1))})["y"].ravel().tolist() == [1, 1, 1]


def test_no_record_sees_anothers_resource_variables(corpus):
    runner = BatchRunner(corpus / "models" / "lyra_encoder_mixed.tflite", use_jit=False)
    outputs, _ = runner({"x": np.tile(np.sin(np.arange(320)), (2, 1))}).values()
    np.testing.assert_array_equal(*outputs)


def test_what_would_fail_every_record_fails_at_once():
    with pytest.raises(RuntimeError, match="Mystery"):
        BatchRunner(models.chain("Mystery"))({"x": np.ones((2, 8))})
    with pytest.raises(ValueError, match="Name a column"):
        BatchRunner(models.doubling())({"a": np.ones((2, 3)), "b": np.ones((2, 3))})
    with pytest.raises(TypeError, match="Pass its name"):
        BatchRunner(models.doubling(), delegates=[Plain()])


def test_copies_share_one_interpreter_and_threads_do_not():
    runner, batch = BatchRunner(models.doubling()), {"x": np.ones((50, 3))}
    runner(batch)
    before = counters()["interpreter"].created
    for _ in range(3):
        pickle.loads(pickle.dumps(runner))(batch)
    assert counters()["interpreter"].created == before + 1
    with ThreadPoolExecutor(2) as pool:
        assert all((result["y"] == 2).all() for result in pool.map(runner, [batch] * 20))


def test_a_process_pool_builds_one_interpreter_in_each_worker(installed, tmp_path):
    runner = BatchRunner(models.doubling(), delegates=[("plain", {"log": tmp_path / "log"})], use_jit=False)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        results = list(pool.map(runner, [{"x": np.full((2, 3), i)} for i in range(12)]))
    assert [result["y"][0, 0] for result in results] == list(range(0, 24, 2))
    creators = (tmp_path / "log").read_text().split()
    assert len(creators) == len(set(creators)) <= 2


def test_a_folder(cli):
    Path("photos/sub").mkdir(parents=True)
    Image.new("RGB", (9, 9), "red").save("photos/a é.JPG", "JPEG")
    Image.new("RGB", (9, 9), "blue").save("photos/sub/c.png")
    for name in ("b.jpg", ".DS_Store", "Thumbs.db"):
        Path("photos", name).write_bytes(b"junk")
    summary = cli("batch", models.colours(), "photos", "-o", "out.jsonl", "--top", 1, "--json", status=1)
    assert (summary["records"], [failure["key"] for failure in summary["failures"]]) == (3, ["b.jpg"])
    labelled = [(row["key"], row["error"] or row["top"][0]["label"]) for row in rows("out.jsonl")]
    assert labelled[::2] == [("a é.JPG", "red"), ("sub/c.png", "blue")] and "b.jpg" in labelled[1][1]

    printed = cli("batch", models.colours(), "photos/sub", "--keep-outputs").stdout
    assert json.loads(printed)["outputs"]["scores"] == [pytest.approx([0, 0, 1])]
    cli("batch", models.colours(), "photos", "-o", "out.parquet", "--chunk-size", 1, status=1)
    assert [top and top[0]["label"] for top in pq.read_table("out.parquet")["top"].to_pylist()] == [
        "red",
        None,
        "blue",
    ]


def test_parquet_with_bad_rows_and_a_bad_file(cli):
    Path("data").mkdir()
    cells = [[[1, 2, 3]], None, [[1, None, 3]], [[1], [2, 3]], [[4, 5, 6]]]
    pq.write_table(pa.table({"user": [7, 8, 9, 10, 11], "x": cells}), "data/a.parquet", row_group_size=2)
    Path("data/b.parquet").write_bytes(b"PAR1 cut short")
    cli("batch", models.doubling(), "data", "--key", "user", "-o", "out.parquet", "--chunk-size", 1, status=1)
    table = pq.read_table("out.parquet").to_pydict()
    assert table["key"] == [None, 7, 8, 9, 10, 11]
    assert table["output:y"] == [None, [2, 4, 6], None, None, None, [8, 10, 12]]
    assert table["shape:y"][1] == [1, 3]
    causes = ["b.parquet", None, "missing", "null", "differ in length", None]
    assert all(
        cause in error if cause else error is None
        for cause, error in zip(causes, table["error"], strict=True)
    )


def test_rows_of_a_damaged_column_keep_their_keys(cli):
    write_numbers(path := Path("t.parquet"), 6, row_group_size=2, use_dictionary=False)
    content, start = path.read_bytes(), pq.read_metadata(path).row_group(1).column(1).data_page_offset
    path.write_bytes(content[:start] + b"\xff" * 16 + content[start + 16 :])
    cli("batch", models.doubling(), path, "-o", "out.jsonl", status=1)
    assert [(row["key"], bool(row["error"])) for row in rows("out.jsonl")] == [
        (i, i in (2, 3)) for i in range(6)
    ]


def test_several_inputs_tensor_columns_and_rows_without_a_key(cli):
    builder = GraphBuilder()
    model = builder.to_bytes(builder.op("SUB", builder.input((1, 2, 2)), builder.input((1,)), name="y"))
    grids = pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12.0).reshape(3, 2, 2))
    pq.write_table(pa.table({"less": [1, 2, 3], "grid": grids}), "t.parquet", row_group_size=2)
    cli("batch", model, "t.parquet", "--column", "grid", "--column", "less", "-o", "out.jsonl")
    assert rows("out.jsonl")[2] == {"key": "t.parquet:2", "error": None, "outputs": {"y": [[[5, 6], [7, 8]]]}}


def test_a_refused_job_touches_no_file(cli):
    write_numbers("t.parquet", 3)
    Path("out.jsonl").write_text("kept")
    Path("empty").mkdir()
    assert (
        "among the inputs" in cli("batch", models.doubling(), "t.parquet", "-o", "t.parquet", status=2).stderr
    )
    assert "no records" in cli("batch", models.doubling(), "empty", "-o", "out.jsonl", status=2).stderr
    assert "no column" in cli("batch", models.doubling(), "t.parquet", "--key", "k", status=2).stderr
    cli("batch", models.chain("Mystery"), "t.parquet", "-o", "out.jsonl", status=2)
    assert Path("out.jsonl").read_text() == "kept" and pq.read_table("t.parquet").num_rows == 3


def assert_survives_a_killed_worker(folder, **engine):
    write_numbers(folder / "in.parquet", 200, row_group_size=64)
    (fuse := folder / "fuse").touch()
    summary = run_batch(
        models.doubling(),
        folder / "in.parquet",
        output=folder / "out.jsonl",
        delegates=[("plain", {"fatal": 105, "fuse": fuse})],
        use_jit=False,
        workers=2,
        chunk_size=10,
        **engine,
    )
    assert not fuse.exists() and not summary.failures
    assert [(row["key"], row["outputs"]["y"][0][0]) for row in rows(folder / "out.jsonl")] == [
        (i, 2 * i) for i in range(200)
    ]


def test_a_killed_worker_loses_and_doubles_nothing(installed, tmp_path):
    assert_survives_a_killed_worker(tmp_path)


def assert_a_fatal_record_costs_only_itself(folder, **engine):
    write_numbers(folder / "in.parquet", 30)
    summary = run_batch(
        models.doubling(),
        folder / "in.parquet",
        output=folder / "out.parquet",
        delegates=[("plain", {"fatal": 15})],
        use_jit=False,
        chunk_size=10,
        **engine,
    )
    [(key, error)] = summary.failures
    assert key == 15 and "worker process died: Killed" in error
    table = pq.read_table(folder / "out.parquet").to_pydict()
    assert table["key"] == list(range(30))
    assert table["output:y"] == [None if i == 15 else [2 * i, 0, 2] for i in range(30)]


def test_a_record_that_always_kills_its_worker_is_reported(installed, tmp_path):
    assert_a_fatal_record_costs_only_itself(tmp_path, workers=2)
    assert not [child for child in multiprocessing.active_children() if child.name == "delegant worker"]


def test_a_plugin_that_crashes_on_every_record_ends_the_job(installed, tmp_path, monkeypatch):
    monkeypatch.setattr(worker, "_MOST_CRASHES_IN_A_ROW", 2)
    for name in "abc":
        np.save(tmp_path / name, np.ones(3))
    with pytest.raises(RuntimeError, match=r"died.*2 records in a row"):
        run_batch(models.doubling(), tmp_path, delegates=[("plain", {"fatal": 1})], use_jit=False, workers=2)
