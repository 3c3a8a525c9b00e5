import datetime
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import modelport
from modelport.batch import parquet_output
from modelport.batch.job import Job
from support.commands import EXAMPLE, SAMPLE, STRING, identity_model, invoke, json_lines, table_model
from support.needs import corpus, corpus_case

COUNT = 600
TABLE = {
    "day": [datetime.date(2020, 1, 1 + n % 28) for n in range(COUNT)],
    "price": [None if n == 7 else n / 4 for n in range(COUNT)],
    "count": list(range(COUNT)),
    "name": [f"café {n}" for n in range(COUNT)],
}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parquet_output, "_BYTES_PER_GROUP", 9000)
    pq.write_table(pa.table(TABLE), "in.parquet", row_group_size=70)


def test_from_parquet_to_parquet_with_types_and_an_error_row(tmp_path):
    invoke("run", table_model(tmp_path / "model"), "in.parquet", "--keep", "day", "-o", "out.parquet", code=1)
    table = pq.read_table("out.parquet")
    assert table.schema.names == ["row", "day", "cost", "echo", "error"]
    assert table.schema.types[1:4] == [pa.date32(), pa.list_(pa.float32()), pa.string()]
    assert table["day"].to_pylist() == TABLE["day"]
    assert table["cost"].to_pylist() == [None if n == 7 else [n * n / 4] for n in range(COUNT)]
    assert "row 8: input 'price' must be float32, but holds null" in table["error"][7].as_py()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.parquet", "model", "out.parquet"]


def test_a_stopped_run_is_resumed(tmp_path, monkeypatch):
    command = ("run", identity_model(tmp_path / "model", -1, 1), "in.parquet", "--column", "count", "-o", "out.parquet")
    work = Job.__call__

    def stopping(job, items):
        if items[0].key[0] > 300:
            raise modelport.ModelportError("stopped")
        return work(job, items)

    with monkeypatch.context() as patch:
        patch.setattr(Job, "__call__", stopping)
        invoke(*command, code=1)
    assert not (tmp_path / "out.parquet").exists() and "--resume" in invoke(*command, code=1).stderr
    assert "512 of them from before" in invoke(*command, "--resume").stderr
    assert pq.read_table("out.parquet")["y"].to_pylist() == [[n] for n in range(COUNT)]
    assert "--overwrite" in invoke(*command, "--resume", code=1).stderr


def test_values_that_json_lacks_arrive(tmp_path):
    pq.write_table(pa.table({"x": [b"\xff", b"a"]}), "bytes.parquet")
    invoke("run", identity_model(tmp_path / "text", -1, dtype=STRING), "bytes.parquet", "-o", "a.parquet")
    assert pq.read_table("a.parquet")["y"].to_pylist() == [b"\xff", b"a"]
    (tmp_path / "in.jsonl").write_text('{"x": [NaN, 1], "id": 1}\n{"x": [Infinity, 0.1], "id": [2]}\n')
    command = ("run", identity_model(tmp_path / "model", -1, 2), "in.jsonl", "--keep", "id", "--decode", "classes")
    invoke(*command, "--top", "2", "-o", "b.parquet")
    table = pq.read_table("b.parquet").to_pydict()
    np.testing.assert_array_equal(table["y"], np.float32([[np.nan, 1], [np.inf, 0.1]]))
    assert (table["id"], table["score"]) == (["1", "[2]"], [None, np.inf])


def test_a_column_of_photos_gives_the_top_classes():
    pq.write_table(pa.table({"image": [{"bytes": SAMPLE.read_bytes(), "path": "a.png"}]}), "photos.parquet")
    invoke("run", EXAMPLE, "photos.parquet", "--top", "2", "-o", "out.parquet")
    (row,) = pq.read_table("out.parquet").to_pylist()
    expected = modelport.load(EXAMPLE).predict(SAMPLE).classes
    assert [each["label"] for each in row["classes"]] == ["star", expected[1][0]] and row["label"] == "star"


@pytest.mark.parametrize(
    ("name", "field"),
    [("tflite-int8-yolov8", "boxes"), ("human-movenet-lightning", "keypoints"), ("human-selfie", "mask")],
)
def test_every_kind_of_file_carries_the_same_answer(tmp_path, name, field):
    command = ("run", corpus_case(name).model, corpus() / "*.jpg", *("--range", "0,1") * (field == "mask"))
    (row,) = json_lines(invoke(*command).stdout)
    invoke(*command, "-o", "out.parquet")
    invoke(*command, "-o", "out.csv")
    assert row[field] and pq.read_table("out.parquet")[field].to_pylist() == [row[field]]
    assert json_lines(pd.read_csv("out.csv")[field][0]) == [row[field]]


def test_bad_tables_are_named(tmp_path, monkeypatch):
    model = identity_model(tmp_path / "model", -1, 3)
    for name in ("text.parquet", "book.xlsx"):
        (tmp_path / name).write_text("a,b")
    assert "cannot be read as Parquet" in invoke("run", model, "text.parquet", code=1).stderr
    assert "lacks 'x'; it has 'day'" in invoke("run", model, "in.parquet", code=1).stderr
    assert 'Save the sheet as "CSV UTF-8"' in invoke("run", model, "book.xlsx", code=1).stderr
    monkeypatch.setitem(sys.modules, "pyarrow.parquet", None)
    assert "modelport[parquet]" in invoke("run", model, "in.parquet", code=1).stderr
    assert "modelport[parquet]" in invoke("run", EXAMPLE, SAMPLE, "-o", "out.parquet", code=1).stderr
