import itertools
import os
import pickle
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import modelport
from modelport.cli import main
from modelport.graph.ir import Ref
from modelport.graph.weights import Weight
from modelport.runtime import cache, cache_files
from modelport.runtime.engine import Engine
from modelport.runtime.options import EngineOptions, Request
from support.graphs import graph_bytes, placeholder, save_accumulator
from support.web import Site

X = np.ones((1, 128), np.float32)


def product(factor):
    return graph_bytes(lambda: tf.matmul(placeholder([None, 128]), np.full((128, 64), factor, np.float32)))


def from_disk(data, **options):
    with tempfile.NamedTemporaryFile(suffix=".pb", dir=cache_files.folder().parent, delete=False) as file:
        file.write(data)
    return modelport.load(file.name, **options)


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("MODELPORT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_second_process_does_not_import_onnx_and_keeps_state(home, tmp_path):
    script = "import sys, modelport; m = modelport.load(sys.argv[1]); m.run([1, 1])\n"
    script += "print(m.run([1, 1])['total'], 'onnx' in sys.modules)"
    command = [sys.executable, "-c", script, save_accumulator(tmp_path / "model")]
    answers = [subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2)]
    assert answers == ["[3. 4.] True\n", "[3. 4.] False\n"]


@pytest.mark.parametrize(
    "statement", ["import modelport", "from modelport.cli import main; main(['--help'], standalone_mode=False)"]
)
def test_starting_imports_nothing_heavy(statement):
    script = f"import sys; {statement}; sys.exit(bool({{'onnx', 'onnxruntime'}} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0


def test_the_key_covers_weights_shapes_and_custom_ops(home):
    assert from_disk(product(1)).run(X)["y"][0, 0] == 128
    assert from_disk(product(2)).run(X)["y"][0, 0] == 256
    assert from_disk(product(2)).run(np.ones((3, 128)))["y"].shape == (3, 64)
    assert from_disk(product(2), ops={"MatMul": lambda a, b: a}).run(X)["y"][0, 0] == 1
    assert from_disk(product(1)).run(X)["y"][0, 0] == 128
    assert len(entries(home)) == 3


def test_random_ops_stay_random(home):
    data = graph_bytes(lambda: tf.random.uniform([8]) + placeholder([8]))
    from_disk(data).run(np.zeros(8))
    cached = from_disk(data)
    models = [cached, cached, from_disk(data), from_disk(data)]
    assert len({model.run(np.zeros(8))["y"].tobytes() for model in models}) == len(models)


@pytest.mark.parametrize("damage", [lambda d: d[: len(d) // 2], lambda d: b"", lambda d: d[:9000] + b"\x7f" + d[9001:]])
def test_a_damaged_entry_is_rebuilt(home, damage):
    from_disk(product(1)).run(X)
    (entry,) = entries(home)
    entry.write_bytes(damage(entry.read_bytes()))
    assert (from_disk(product(1)).run(X)["y"] == 128).all()
    assert cache.load(entry.stem) is not None


def test_old_entries_make_room_and_other_files_stay(home, monkeypatch):
    monkeypatch.setattr(cache_files, "MOST_BYTES", 100_000)
    home.mkdir()
    (home / "mine.npz").write_bytes(bytes(200_000))
    for factor in range(1, 7):
        from_disk(product(factor)).run(X)
    assert (home / "mine.npz").exists()
    assert 1 <= len(entries(home)) <= 3


def test_writers_may_race(home):
    data = product(3)
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: from_disk(data).run(X)["y"][0, 0], range(8))) == {384}
    assert [path.suffix for path in home.iterdir() if path.suffix != ".note"] == [".program"]


def test_a_cache_that_cannot_be_written_is_no_error(home):
    home.write_text("a file, not a folder")
    assert from_disk(product(1)).run(X)["y"][0, 0] == 128


def test_off_means_no_folder(monkeypatch):
    monkeypatch.setenv("MODELPORT_CACHE", "off")
    assert cache_files.folder() is None


def test_an_asset_that_nothing_reads_may_be_missing(home, tmp_path):
    (tmp_path / "notes.txt").write_text("unread")
    builder = modelport.SavedModelBuilder()
    x = builder.placeholder("x", "float32", [])
    builder.add_signature("serving_default", {"x": x}, {"y": x + 1})
    builder.add_signature("path", {}, {"path": builder.asset(tmp_path / "notes.txt")})
    builder.save(tmp_path / "model")
    (tmp_path / "model/assets/notes.txt").unlink()
    assert modelport.load(tmp_path / "model").run(1)["y"] == 2


def entries(home):
    return sorted(home.glob("*.program"))


def test_no_flipped_bit_passes(home):
    from_disk(product(1)).run(X)
    (entry,) = entries(home)
    sound, key = entry.read_bytes(), entry.stem
    for offset in [*range(900), *range(900, len(sound), 499), len(sound) - 1]:
        damaged = bytearray(sound)
        damaged[offset] ^= 1 << offset % 8
        entry.write_bytes(damaged)
        assert cache.load(key) is None, offset


def test_another_programs_entry_does_not_pass(home):
    from_disk(product(1)).run(X)
    (first,) = entries(home)
    from_disk(product(2)).run(X)
    (second,) = set(entries(home)) - {first}
    second.write_bytes(first.read_bytes())
    assert from_disk(product(2)).run(X)["y"][0, 0] == 256


def test_what_is_stored_is_what_was_hashed(home):
    """The weight is another at each read, as if its file were overwritten again and again."""
    graph = modelport.load(product(1))._loaded.package.graph
    (constant,) = (node for node in graph.nodes.values() if node.op == "Const")
    request = Request((Ref("x"),), (Ref("y"),))

    def engine_of(factors):
        weight = Weight("w", X.dtype, (128, 64), lambda: np.full((128, 64), next(factors), np.float32))
        nodes = {**graph.nodes, constant.name: replace(constant, attrs={**constant.attrs, "value": weight})}
        return Engine(replace(graph, nodes=nodes), EngineOptions(), may_cache=True)

    reads = itertools.count(1)
    changing = engine_of(reads)
    for rows in (1, 2):
        changing.run(request, [X.repeat(rows, 0)])
    assert (next(reads), len(entries(home))) == (3, 2)
    for factor, rows in itertools.product((1, 2), (1, 2)):
        assert engine_of(itertools.repeat(factor)).run(request, [X.repeat(rows, 0)])[0][0, 0] == 128 * factor
    assert len(entries(home)) == 4


@pytest.mark.parametrize("folder", ["formats", "data", "graph", "steps", "lowering", "optimizer", "runtime"])
def test_the_key_follows_the_contents_of_the_code(tmp_path, monkeypatch, folder):
    assert (Path(modelport.__file__).parent / folder).is_dir()
    source, own = tmp_path / folder / "module.py", tmp_path / "runtime/cache_files.py"
    for file in (source, own):
        file.parent.mkdir(exist_ok=True)
        file.touch()
    monkeypatch.setattr(cache_files, "__file__", str(own))

    def digest(text, time):
        source.write_text(text)
        os.utime(source, (time, time))
        return cache_files._code_digest()

    assert digest("a = 1", 1) == digest("a = 1", 2) != digest("a = 2", 2)


def test_a_callers_inputs_never_reach_the_cache(home):
    model = from_disk(graph_bytes(lambda: tf.concat([placeholder([2, 2])] * 2, placeholder([], "axis", tf.int32))))
    assert model.run({"x": np.ones((2, 2)), "axis": 1})["y"].shape == (2, 4)
    assert not list(home.glob("*"))


@pytest.fixture
def exported(tmp_path):
    modelport.load(product(1)).save(tmp_path / "model", "tfjs")
    return tmp_path / "model"


def fetched(folder):
    def fetch(place):
        file = folder / place.rsplit("/", 1)[1]
        return file.read_bytes() if file.is_file() else None

    return modelport.load("vault://model/model.json", fetch=fetch)


def in_fsspec(folder):
    fsspec = pytest.importorskip("fsspec")
    for file in folder.iterdir():
        fsspec.filesystem("memory").pipe(f"/cache-test/{file.name}", file.read_bytes())
    return modelport.load("memory://cache-test/model.json")


USES = {
    "url": lambda folder, url: modelport.load(f"{url}model.json").run(X),
    "weights from a url": lambda folder, url: modelport.load(folder, weights=url).run(X),
    "fetch": lambda folder, url: fetched(folder).run(X),
    "fsspec": lambda folder, url: in_fsspec(folder).run(X),
    "bytes": lambda folder, url: modelport.load(product(1)).run(X),
    "with_weights": lambda folder, url: modelport.load(folder).with_weights(fetched(folder).weights).run(X),
    "pickle": lambda folder, url: pickle.loads(pickle.dumps(fetched(folder))).run(X),
    "check": lambda folder, url: modelport.check(f"{url}model.json"),
    **{
        f"convert to {format}": lambda folder, url, format=format: main(
            ["convert", f"{url}model.json", str(folder.with_name("out")), "--to", format], standalone_mode=False
        )
        for format in ("savedmodel", "tfjs")
    },
}


@pytest.mark.parametrize("use", USES)
def test_weights_from_elsewhere_never_reach_the_cache(home, exported, use, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    with Site({file.name: file.read_bytes() for file in exported.iterdir()}) as site:
        USES[use](exported, f"{site.url}/")
    assert not list(home.glob("*"))
    assert exported.with_name("out").exists() == use.startswith("convert")
    modelport.load(exported).run(X)
    assert entries(home)
