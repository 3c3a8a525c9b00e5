import gzip
import json
import os
import pickle
import sys
import zipfile

import fsspec
import pytest

import modelport
from modelport.storage import open_source, parse_json
from support.shipped import (
    LFS_POINTER,
    PAGE,
    SHARDS,
    assert_weights,
    model_files,
    prefixed,
    tarred,
    write_files,
    zipped,
)

FILES = model_files()
ONE_SHARD = b"".join(FILES[name] for name in SHARDS)
LITTER = {"__MACOSX/m/._model.json": b"\0\5", "m/._model.json": b"\0\5", ".DS_Store": b"", "README.md": b"Hello"}


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "modèle 模型", FILES)


@pytest.mark.parametrize(
    "arguments",
    [
        lambda folder: (folder, None),
        lambda folder: (str(folder / "model.json"), None),
        lambda folder: (folder.as_uri(), None),
        lambda folder: (FILES["model.json"], folder),
        lambda folder: (json.loads(FILES["model.json"]), str(folder)),
        lambda folder: (json.loads(FILES["model.json"])["weightsManifest"], folder),
        lambda folder: (bytearray(FILES["model.json"]), ONE_SHARD),
        lambda folder: (gzip.compress(FILES["model.json"]), prefixed("./", FILES)),
        lambda folder: (folder, write_files(folder, {"all": ONE_SHARD}) / "all"),
        lambda folder: (FILES["model.json"], zipped(FILES)),
    ],
    ids=["folder", "file", "uri", "bytes", "parsed", "manifest", "weight-bytes", "mapping", "weight-file", "zip"],
)
def test_every_way_to_name_a_model(folder, arguments):
    source, weights = arguments(folder)
    assert_weights(modelport.load(source, weights=weights).weights)


@pytest.mark.parametrize("source", [3, None, "", '{"modelTopology": {}}', {"a": object()}])
def test_what_cannot_name_a_model_is_an_input_error(source):
    with pytest.raises(modelport.InputError):
        modelport.load(source)


def test_bytes_without_their_shards_ask_for_weights():
    with pytest.raises(modelport.FormatError, match=f"{SHARDS[0]}.*weights="):
        modelport.load(FILES["model.json"])


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: tarred(files, "w")], ids=["zip", "tgz", "tar"])
@pytest.mark.parametrize(
    ("files", "inner"),
    [
        (FILES, ""),
        (prefixed("./", FILES), "/model.json"),
        (prefixed("m/", FILES) | LITTER, ""),
        (prefixed("m/", FILES), "/model.json"),
        (prefixed("m\\", FILES), ""),
        (prefixed("package/dist/m/", FILES) | {"package/package.json": b"{}", "package/index.js": b""}, ""),
        (prefixed("package/a/", FILES) | {"package/b/model.json": b"{}"}, "/package/a"),
        (prefixed("package/a/", FILES) | {"package/b/model.json": b"{}"}, "/a/model.json"),
    ],
)
def test_archives_are_known_by_their_contents(tmp_path, pack, files, inner):
    write_files(tmp_path, {"packed": pack(files)})
    assert_weights(modelport.load(f"{tmp_path}/packed{inner}").weights)
    if not inner:
        assert_weights(modelport.load(pack(files)).weights)


def test_a_model_in_an_archives_folder_never_hides_one_beside_it():
    graph = b'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }'
    assert modelport.load(zipped(prefixed("web/", FILES) | {"graph.pbtxt": graph})).format == "graphdef"


def test_arrays_under_names_with_slashes_are_known_as_npz(tmp_path):
    modelport.save_weights({"a/kernel": [1.0], "b/kernel": [2.0]}, tmp_path / "w.npz")
    with pytest.raises(modelport.UnsupportedError, match="NumPy arrays"):
        modelport.load(tmp_path / "w.npz")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"m.pb": b"\x08\x05\x12\xa2\x02\x0a\x1e\x0a\x07input_2"}, "Core ML model"),
        ({"m.pb": b"\x08\x05\x12\x0askl2onnx!!"}, "ONNX model"),
        ({"Manifest.json": b"{}", "Data/com.apple.CoreML/model.mlmodel": b""}, "Core ML package"),
        ({"m.gguf": b"GGUF"} | prefixed("web/", FILES), "holds some in 'web'"),
    ],
)
def test_a_folder_with_other_kinds_of_model(tmp_path, files, message):
    with pytest.raises(modelport.ModelportError, match=message):
        modelport.load(write_files(tmp_path, files))


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


BAD_ARCHIVES = {
    "cut short": zipped(FILES)[:-100],
    "damaged or cut": tarred(FILES)[:-100],
    "CRC check": flipped(tarred(FILES), -6),
    f"{SHARDS[1]} is damaged": flipped(zipped(FILES, zipfile.ZIP_STORED), 7000),
    "'../x', which leads outside": zipped(FILES | {"../x": b""}),
    "'/x', which leads outside": tarred(FILES | {"/x": b""}),
    "link to '../x'": tarred(FILES | {SHARDS[0]: "../x"}),
    "another method": zipped(FILES, zipfile.ZIP_BZIP2),
    "holds some in 'a', 'b'": zipped(prefixed("a/", FILES) | prefixed("b/", FILES)),
    "it is empty": zipped({}),
}


@pytest.mark.parametrize("said", BAD_ARCHIVES)
def test_bad_archives(said):
    with pytest.raises(modelport.ModelportError, match=said):
        modelport.load_weights(BAD_ARCHIVES[said])


def test_a_link_within_a_tar_is_followed():
    assert_weights(modelport.load_weights(tarred(FILES | {SHARDS[0]: "blob", "blob": FILES[SHARDS[0]]})))


@pytest.mark.parametrize("path", ["../secret", "a/../../secret", "..\\secret", "{}/secret", "file://{}/secret", "C:/x"])
def test_a_manifest_cannot_leave_its_folder(tmp_path, path):
    write_files(tmp_path, {"secret": ONE_SHARD, **prefixed("m/", model_files([path.format(tmp_path)]))})
    with pytest.raises(modelport.FormatError, match="outside the model"):
        modelport.load_weights(tmp_path / "m")


def test_a_link_cannot_leave_the_folder(folder):
    (folder / SHARDS[0]).rename(folder.parent / "secret")
    (folder / SHARDS[0]).symlink_to("../secret")
    with pytest.raises(modelport.FormatError, match="link that leads outside"):
        modelport.load_weights(folder)


def test_the_links_of_the_hugging_face_cache_are_followed(tmp_path):
    write_files(tmp_path / "blobs", FILES)
    (snapshot := tmp_path / "snapshots" / "abc").mkdir(parents=True)
    for name in FILES:
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    assert_weights(modelport.load_weights(snapshot))


def test_a_pipe_in_place_of_a_shard_is_not_waited_for(folder):
    (folder / SHARDS[0]).unlink()
    os.mkfifo(folder / SHARDS[0])
    with pytest.raises(modelport.FormatError, match="not a regular file"):
        modelport.load(folder)


@pytest.mark.parametrize(
    ("source", "prefix", "suffix"),
    [
        ("https://models.invalid/m/model.json?v=1", "https://models.invalid/m/", "?v=1"),
        ("vault://m", "vault://m/", ""),
        ("m/model.json", "m/", ""),
        (FILES["model.json"], "", ""),
    ],
    ids=["url", "own-scheme", "path", "bytes"],
)
def test_fetch_supplies_every_byte_once(source, prefix, suffix):
    files = {prefix + name + suffix: data for name, data in FILES.items()}
    assert_weights(modelport.load_weights(source, fetch=files.pop))


def test_a_failing_fetch_is_reported_without_its_token():
    def fetch(url):
        raise RuntimeError(f"no access to {url}")

    with pytest.raises(modelport.FetchError, match=r"model\.json: RuntimeError: no access") as caught:
        modelport.load("https://models.invalid/model.json?token=SECRET", fetch=fetch)
    assert "SECRET" not in str(caught.value)
    with pytest.raises(modelport.InputError, match="must return bytes"):
        modelport.load("model.json", fetch=lambda url: "text")


@pytest.fixture
def bucket():
    system = fsspec.filesystem("memory")
    system.pipe(prefixed("/bucket/m/", FILES) | {"/bucket/m.zip": zipped(FILES)})
    yield system
    system.rm("/bucket", recursive=True)


@pytest.mark.parametrize("path", ["m", "m/", "m/model.json", "m.zip"])
def test_fsspec_stores(bucket, path):
    assert_weights(modelport.load(f"memory://bucket/{path}").weights)


def test_fsspec_failures(bucket, monkeypatch):
    bucket.rm(f"/bucket/m/{SHARDS[2]}")
    with pytest.raises(modelport.FetchError, match=f"memory://bucket/m/{SHARDS[2]} does not exist"):
        modelport.load_weights("memory://bucket/m")
    with pytest.raises(modelport.UnsupportedError, match="nosuch://"):
        modelport.load("nosuch://bucket/m")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(modelport.UnsupportedError, match=r"modelport\[stores\]"):
        modelport.load("memory://bucket/m")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_and_text_as_windows_saves_them(folder, encoding):
    labels = ["café", "猫", "собака"]
    labels += [f"class {number}" for number in range(3, 1536)]
    document = json.loads(FILES["model.json"]) | {"generatedBy": "Zoë"}
    texts = {"model.json": json.dumps(document, indent=1, ensure_ascii=False), "labels.txt": "\n".join(labels)}
    write_files(folder, {name: f"{text}\n\n".replace("\n", "\r\n").encode(encoding) for name, text in texts.items()})
    model = modelport.load(folder)
    assert (model.labels, model.summary()["origin"]["generated_by"]) == (labels, "Zoë")
    assert_weights(model.weights)


FOREIGN = {
    "Git LFS pointer to a file of 4,096 bytes.*git lfs pull": LFS_POINTER,
    r"HTML page \(My App\)": PAGE,
    r"XML error \(NoSuchKey\)": b"<?xml version='1.0'?><Error><Code>NoSuchKey</Code></Error>",
    "server's error message": b"404: Not Found",
    "is empty": b"",
    "cut short": FILES["model.json"][:-20],
    "line 2, column 2": b'{"modelTopology":\n }',
    "not UTF-8 text: line 2": '{"modelTopology":\n"é"}'.encode("cp1252"),
    "gzipped, but damaged": gzip.compress(FILES["model.json"])[:-9],
    "its keys are 'name'": b'{"name": "package"}',
    "ONNX model": b"\x08\x09\x12\x07pytorch",
    "HDF5": b"\x89HDF\r\n\x1a\n" + bytes(20),
    "pickle": pickle.dumps({"a": 1}),
    "safetensors": (16).to_bytes(8, "little") + b'{"a":{"dtype":1}',
    "PyTorch": zipped({"archive/data.pkl": b"", "archive/version": b"3"}),
    "an image": b"\x89PNG\r\n\x1a\n",
    "unfinished download": bytes(100),
}


@pytest.mark.parametrize("said", FOREIGN)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, said):
    write_files(tmp_path, {"model.json": FOREIGN[said]})
    with pytest.raises(modelport.ModelportError, match=f"model.json.*{said}"):
        modelport.load(tmp_path / "model.json")


def test_a_mistyped_path_gets_the_closest_names(folder):
    with pytest.raises(modelport.FormatError, match=r"modle\.json does not exist.*'model\.json'"):
        modelport.load(folder / "modle.json")


def test_nesting_counts_no_bracket_in_a_string():
    value = [['[[[\\"[[{', "\\", '"[[[', "[" * 2**21], {"[": 1}]
    assert parse_json(json.dumps(value).encode(), "it", modelport.Limits(nesting=2)) == value
    with pytest.raises(modelport.LimitError):
        parse_json(json.dumps([*value, [[]]]).encode(), "it", modelport.Limits(nesting=2))


def test_the_head_of_a_gzipped_file_is_unzipped():
    source = open_source(gzip.compress(FILES["model.json"]))
    assert source.head(source.name, 20) == FILES["model.json"][:20]
