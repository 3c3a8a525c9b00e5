import csv
import sys

import numpy as np
import pytest
from PIL import Image

import modelport
from modelport.loaded import LoadedModel
from support.commands import EXAMPLE, SAMPLE, identity_model, invoke, json_lines, scaling_model, table_model
from support.needs import corpus_case
from support.tfjs_files import node, placeholder, write_graph


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def photos(tmp_path):
    """Their paths, in the order in which they are run."""
    names = [f"photos/{index:02}.png" for index in range(20)] + ["photos/more/a.PNG"]
    (tmp_path / "photos" / "more").mkdir(parents=True)
    for index, name in enumerate(names):
        Image.open(SAMPLE).rotate(7 * index).crop((0, 0, 128 - 4 * index, 128)).save(name, "PNG")
    return names


def numbers(path, count):
    path.write_text("".join(f"{index}\n" for index in range(count)))
    return path


def test_a_folder_gives_each_file_its_own_result_in_order(tmp_path, photos):
    (tmp_path / "photos" / "notes.txt").write_text("not a picture")
    (tmp_path / "photos" / "._00.png").write_text("left by macOS")
    result = invoke("run", EXAMPLE, "photos", "-o", "photos/results.jsonl")
    rows = json_lines((tmp_path / "photos" / "results.jsonl").read_text())
    assert [row["file"] for row in rows] == photos
    assert "Skipping 1 of the files, such as 'photos/notes.txt'" in result.stderr
    model = modelport.load(EXAMPLE)
    for row in rows:
        (expected,) = model.run(modelport.load_image(row["file"], model))["probabilities"]
        np.testing.assert_allclose(row["outputs"]["probabilities"], expected, atol=1e-5)
        assert (row["label"], row["score"]) == (model.labels[expected.argmax()], pytest.approx(expected.max(), 1e-5))


def test_patterns_and_lists_of_files(photos):
    def files(*places):
        return [row["file"] for row in json_lines(invoke("run", EXAMPLE, *places).stdout)]

    assert files("photos/1*.png") == photos[10:20]
    assert files("photos/**/a.*") == photos[20:]
    assert files(photos[3], photos[1]) == [photos[3], photos[1]]
    assert "gives no files" in invoke("run", EXAMPLE, "photos/*.gif", code=1).stderr


def test_an_unreadable_file_is_an_error_row(tmp_path, photos):
    (tmp_path / photos[2]).write_bytes(SAMPLE.read_bytes()[:300])
    result = invoke("run", EXAMPLE, "photos", code=1)
    rows = json_lines(result.stdout)
    assert [index for index, row in enumerate(rows) if "outputs" not in row] == [2] and len(rows) == len(photos)
    assert "02.png" in rows[2]["error"] and "1 of 21 inputs failed" in result.stderr


def test_pictures_of_different_sizes_need_a_range(tmp_path):
    for name, width in [("a.png", 1), ("b.png", 2), ("c.png", 1)]:
        Image.new("L", (width, 1), 255).save(name)
    command = ("run", identity_model(tmp_path / "model", -1, -1, -1, 1), "*.png", "--batch-size", "3")
    assert "--range" in invoke(*command, "-o", "out.csv", code=1).stderr and not (tmp_path / "out.csv").exists()
    result = invoke(*command, "--range", "0,1")
    assert [row["outputs"]["y"] for row in json_lines(result.stdout)] == [[[[1]]], [[[1], [1]]], [[[1]]]]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such names")
def test_names_and_labels_stay_text_in_a_spreadsheet(tmp_path):
    names = ["+1.png", "-1.png", '=HYPERLINK("x").png', "@a.png", "a;=1\n.png"]
    for name in names:
        (tmp_path / name).write_bytes(SAMPLE.read_bytes())
    (tmp_path / "labels.txt").write_text("a\nb\nc\n=1+1\n")
    invoke("run", EXAMPLE, "*.png", "-o", "out.csv", "--labels", "labels.txt")
    with open("out.csv", newline="", encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["file"] for row in rows] == [f"'{name}" for name in names[:-1]] + names[-1:]
    assert list(rows[0]) == [
        "file",
        "label",
        "score",
        *(f"probabilities[{c}]" for c in ("a", "b", "c", "=1+1")),
        "error",
    ]
    assert (rows[0]["label"], rows[0]["score"]) == ("'=1+1", rows[0]["probabilities[=1+1]"])
    written = (tmp_path / "out.csv").read_bytes()
    (tmp_path / "out.csv").write_bytes(written[: written.index(b"=1\n") + 3])
    invoke("run", EXAMPLE, "*.png", "-o", "out.csv", "--labels", "labels.txt", "--resume")
    with open("out.csv", newline="", encoding="utf-8-sig") as file:
        assert [row["file"] for row in csv.DictReader(file)] == [row["file"] for row in rows]


@pytest.fixture
def calls(monkeypatch):
    """The batch size of each call of the model."""
    sizes, run = [], LoadedModel.run

    def counting(model, inputs, *arguments, **options):
        sizes.append(len(next(iter(inputs.values()))))
        return run(model, inputs, *arguments, **options)

    monkeypatch.setattr(LoadedModel, "run", counting)
    return sizes


@pytest.mark.parametrize(("batch", "largest"), [(-1, 100), (1, 1)])
def test_rows_run_together_where_the_model_allows(tmp_path, calls, batch, largest):
    model = scaling_model(tmp_path / "model", 2, batch, 1)
    rows = json_lines(invoke("run", model, numbers(tmp_path / "a.jsonl", 300), "--batch-size", "100").stdout)
    assert [row["outputs"]["y"] for row in rows] == [[2 * index] for index in range(300)]
    assert max(calls) == largest


@pytest.mark.parametrize(("op", "attrs"), [("Cumsum", {}), ("Sum", {"keep_dims": {"b": True}})])
def test_a_model_that_mixes_its_rows_runs_them_one_by_one(tmp_path, op, attrs):
    write_graph(tmp_path, [placeholder("x", -1), node("y", op, "x", "axis", **attrs)], {"axis": np.array(0, np.int32)})
    rows = json_lines(invoke("run", tmp_path, numbers(tmp_path / "a.jsonl", 20)).stdout)
    assert [row["outputs"]["y"] for row in rows] == list(range(20))


def test_a_row_that_fails_in_the_model_does_not_fail_its_batch(tmp_path):
    nodes = [placeholder("x", -1, dtype={"type": "DT_INT32"}), node("y", "GatherV2", "table", "x", "axis")]
    write_graph(tmp_path, nodes, {"table": np.arange(10, dtype=np.float32), "axis": np.array(0, np.int32)})
    rows = json_lines(invoke("run", tmp_path, numbers(tmp_path / "a.jsonl", 11), code=1).stdout)
    assert [row.get("outputs") for row in rows] == [{"y": index} for index in range(10)] + [None]


def test_a_model_that_cannot_run_ends_the_job_and_costs_no_results(tmp_path):
    write_graph(tmp_path / "model", [placeholder("x", -1), node("y", "Unheard", "x")])
    arguments = ["run", "model", numbers(tmp_path / "a.jsonl", 3), "-o", "out.jsonl"]
    assert "Unheard" in invoke(*arguments, code=1).stderr
    assert not (tmp_path / "out.jsonl").exists()
    (tmp_path / "out.jsonl").write_text("earlier")
    invoke(*arguments, "--overwrite", code=1)
    assert (tmp_path / "out.jsonl").read_text() == "earlier"


def test_a_model_with_state_runs_in_order(tmp_path):
    case = corpus_case("keras2-lstm-stateful")
    (steps,) = case.inputs().values()
    for index in range(3):
        np.save(f"{index}.npy", steps)
    model = modelport.load(case.model)
    rows = json_lines(invoke("run", case.model, "*.npy").stdout)
    for row in rows:
        for name, expected in model.run(steps).items():
            np.testing.assert_allclose(np.ravel(row["outputs"][name]), expected.ravel(), atol=1e-5)
    assert "keeps state" in invoke("run", case.model, "*.npy", "-o", "out.jsonl", "--resume", code=1).stderr


def test_the_input_is_never_the_output(tmp_path):
    table = numbers(tmp_path / "a.jsonl", 3)
    result = invoke("run", scaling_model(tmp_path / "model", 2, -1), table, "-o", "a.jsonl", "--overwrite", code=1)
    assert "is the input" in result.stderr and table.read_text() == "0\n1\n2\n"


@pytest.mark.parametrize("name", ["out.jsonl", "out.csv"])
def test_rows_with_nan_are_counted_and_get_no_label(tmp_path, name):
    (tmp_path / "a.csv").write_text("a,b\n1,nan\n1,2\nnan,nan\n")
    (tmp_path / "labels.txt").write_text("left\nright\n")
    arguments = ["run", identity_model(tmp_path / "model", -1, 2), "a.csv", "--labels", "labels.txt", "-o", name]
    for flags in ([], ["--resume"]):
        assert "NaN is in the results of 2 of them" in invoke(*arguments, *flags).stderr.splitlines()[-1]
    text = (tmp_path / name).read_text()
    rows = json_lines(text) if name == "out.jsonl" else csv.DictReader(text.splitlines())
    assert [row.get("label") or None for row in rows] == [None, "right", None]


@pytest.mark.parametrize(("op", "label"), [("Softmax", "right"), ("Identity", None)])
def test_an_output_that_only_has_as_many_values_as_there_are_labels_names_no_class(tmp_path, op, label):
    write_graph(tmp_path / "model", [placeholder("x", -1, 2), node("box", "Neg", "x"), node("y", op, "x")])
    (tmp_path / "a.jsonl").write_text("[1, 2]\n")
    (tmp_path / "labels.txt").write_text("left\nright\n")
    (row,) = json_lines(invoke("run", "model", "a.jsonl", "--labels", "labels.txt").stdout)
    assert row.get("label") == label


@pytest.mark.skipif(sys.platform == "win32", reason="links need a privilege")
def test_folders_that_are_not_searched_are_counted(tmp_path, photos):
    assert "Skipping 1 of the folders, such as 'photos/more'" in invoke("run", EXAMPLE, "photos/*").stderr
    (tmp_path / "photos" / "more" / "link.png").symlink_to(tmp_path / "photos")
    result = invoke("run", EXAMPLE, "photos/more")
    assert "1 of the folders, such as 'photos/more/link.png'" in result.stderr and len(json_lines(result.stdout)) == 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_table_in_another_encoding_gives_csv_that_excel_reads(tmp_path, encoding):
    (tmp_path / "in.csv").write_text("price;count;name\n2;3;café\n", encoding)
    command = ("run", table_model(tmp_path / "model"), "in.csv", "-o", "out.csv")
    assert "--encoding" in invoke(*command, code=1).stderr
    assert "not a known text encoding" in invoke(*command, "--encoding", "hex", code=2).stderr
    invoke(*command, "--encoding", encoding)
    assert (tmp_path / "out.csv").read_bytes() == '\ufeff"row","cost","echo","error"\n1,6.0,"café",""\n'.encode()


def test_the_top_classes_get_columns(tmp_path):
    invoke("run", EXAMPLE, SAMPLE, "--top", "2", "-o", "out.csv")
    with open("out.csv", newline="", encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    found = [(row[f"label{place}"], pytest.approx(float(row[f"score{place}"]), abs=1e-5)) for place in ("", "_2")]
    assert found == modelport.load(EXAMPLE).predict(SAMPLE).classes[:2]
