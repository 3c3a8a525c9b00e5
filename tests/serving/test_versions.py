"""Which version is served: never a worse one in place of a working one, and always what its files now hold."""

import gc
import os
import shutil
import weakref

import numpy as np
import pytest

import modelport
from modelport.cli.serve import default_name
from modelport.serving.descriptions import describe_status
from modelport.serving.versions import MOST_COMPARED
from support.commands import load_internal, scaling_model
from support.server import started

NAN, INF = np.float32("nan"), np.float32("inf")


def save(path, main, other=None):
    b = modelport.SavedModelBuilder()
    x = b.placeholder("x", "float32", [None])
    b.add_signature("serving_default", {"x": x}, {"y": main(b, x)})
    if other:
        b.add_signature("other", {"x": x}, {"y": other(b, x)})
    b.save(path, overwrite=True)


def settle(versions):
    versions.refresh()
    versions.refresh()
    return versions.current.number


def answer(versions, *x):
    return versions.current.model.run(list(x))["y"].tolist()


def times(factor):
    return lambda b, x: x * b.variable("w", np.float32([factor]))


def first_row(*rows):
    """The warm-up never reaches the other rows."""
    return lambda b, x: b.op("GatherV2", b.variable("w", np.float32(rows)), b.op("Cast", x, DstT="int32"), 0)


def large_is(value, name=None):
    return lambda b, x: b.op("SelectV2", b.op("Greater", x, np.float32(9)), b.constant(value, name=name), x)


def divided(b, x):
    return x / x


def root_of_negative(b, x):
    return b.op("Sqrt", -x)


def raising(b, x):
    return b.op("GatherV2", b.variable("table", np.float32([1])), b.op("Cast", x, DstT="int32") - 5, 0)


def unknown(b, x):
    return b.op("ReadFile", b.op("AsString", x))


SOUND = times(2)
CHANGES = {
    "NaN weights": ([SOUND], [times(NAN)], False),
    "NaN in a row that the warm-up misses": ([first_row(1, 2)], [first_row(1, NAN)], False),
    "NaN in another row": ([first_row(1, NAN, 2)], [first_row(1, 2, NAN)], False),
    "a NaN constant": ([large_is(INF)], [large_is(NAN)], False),
    "NaN beside a NaN constant": ([large_is(NAN), first_row(1, 2)], [large_is(NAN), first_row(1, NAN)], False),
    "NaN from zeros": ([SOUND], [divided], False),
    "NaN from all but zeros": ([SOUND], [root_of_negative], False),
    "an infinite weight that gives NaN": ([SOUND], [times(INF)], False),
    "an error": ([SOUND], [raising], False),
    "NaN from another signature": ([SOUND, large_is(INF)], [SOUND, divided], False),
    "an error in another signature": ([SOUND, divided], [SOUND, raising], False),
    "an unknown op in another signature": ([SOUND, large_is(INF)], [SOUND, unknown], False),
    "an infinite bound": ([SOUND], [lambda b, x: b.op("Minimum", x, b.variable("w", [INF]))], True),
    "a mask": ([SOUND], [lambda b, x: x + b.variable("w", np.float32([0, -INF]))], True),
    "the same NaN constant, renamed": ([large_is(NAN, "a")], [large_is(NAN, "b")], True),
    "the same NaN row in a longer table": ([first_row(1, NAN)], [first_row(3, NAN, *range(20))], True),
    "the same NaN from zeros": ([divided], [divided], True),
    "the same error": ([SOUND, raising], [SOUND, raising], True),
    "a repair": ([times(NAN)], [SOUND], True),
    "a signature less": ([SOUND, divided], [SOUND], True),
}


@pytest.mark.parametrize(("old", "new", "is_accepted"), CHANGES.values(), ids=CHANGES)
def test_only_a_version_that_is_no_worse_is_served_before_and_after_a_restart(tmp_path, old, new, is_accepted):
    save(tmp_path / "1", *old)
    running = started(str(tmp_path))
    save(tmp_path / "2", *new)
    for versions in (running, started(str(tmp_path))):
        assert settle(versions) == (2 if is_accepted else 1)
        (status,) = describe_status([versions.statuses[2]])["model_version_status"]
        assert (status["state"], status["status"]["error_code"]) == (
            ("AVAILABLE", "OK") if is_accepted else ("END", "UNKNOWN")
        )
        assert ("unlike the working version" in status["status"]["error_message"]) != is_accepted


def test_a_restart_passes_over_any_number_of_diverged_versions(tmp_path):
    for number in range(1, MOST_COMPARED + 4):
        scaling_model(tmp_path / str(number), number if number < 3 else NAN, -1)
    assert settle(started(str(tmp_path))) == 2


def overwrite(path, old, new):
    """In place, with the same size and time of modification."""
    status, data = path.stat(), path.read_bytes()
    assert len(old) == len(new) and old in data
    while path.stat().st_ctime_ns == status.st_ctime_ns and os.name != "nt":  # The clock moves in ticks.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    path.write_bytes(data.replace(old, new))
    if os.name != "nt":  # Windows keeps no time of change.
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize("named", ["", "1", "1/model.json"])
def test_changed_files_are_reloaded_unless_they_are_worse(tmp_path, named):
    shard = scaling_model(tmp_path / "1", 2, -1) / "group1-shard1of1.bin"
    versions = started(str(tmp_path / named))
    for old, new, served in [(2, 3, 3), (3, NAN, 3), (NAN, 4, 4)]:
        overwrite(shard, np.float32(old).tobytes(), np.float32(new).tobytes())
        settle(versions)
        assert answer(versions, 1) == [served]
        assert (versions.statuses[1].state, "NaN" in versions.statuses[1].error) == ("AVAILABLE", new != served)

    main, renamed = tmp_path / "1" / "model.json", shard.with_name("other.bin")
    main.write_text(main.read_text().replace(shard.name, renamed.name))
    for _ in range(3):
        settle(versions)
    assert answer(versions, 1) == [4] and renamed.name in versions.statuses[1].error
    for factor in (5, 6):
        renamed.write_bytes(np.float32(factor).tobytes())
        settle(versions)
        assert answer(versions, 1) == [factor]
    model = versions.current.model
    settle(versions)
    assert versions.current.model is model


def test_a_files_neighbours_cause_no_reload_and_weights_elsewhere_do(tmp_path):
    main = scaling_model(tmp_path / "model", 2, -1) / "model.json"
    (tmp_path / "weights").mkdir()
    shard = (main.parent / "group1-shard1of1.bin").rename(tmp_path / "weights" / "group1-shard1of1.bin")
    versions = started(str(main), lambda place: load_internal(place, weights=shard.parent), str(shard.parent))
    model = versions.current.model
    (main.parent / "notes.txt").write_text("unrelated")
    settle(versions)
    assert versions.current.model is model
    overwrite(shard, np.float32(2).tobytes(), np.float32(3).tobytes())
    settle(versions)
    assert answer(versions, 1) == [3]


def lookup_model(path):
    (vocabulary := path.parent / "vocabulary.txt").write_text("cat\ndog\n")
    b = modelport.SavedModelBuilder()
    words = b.placeholder("words", "string", [None])
    table = b.op("HashTableV2", key_dtype="string", value_dtype="int64", shared_name="t")
    b.op("InitializeTableFromTextFileV2", table, b.asset(vocabulary), key_index=-2, value_index=-1, name="init")
    b.add_collection("table_initializer", ["init"])
    ids = b.op("LookupTableFindV2", table, words, b.constant(0, "int64"))
    rows = b.variable("w", np.arange(100_000, dtype=np.float32) + 5)
    b.add_signature("serving_default", {"words": words}, {"y": b.op("GatherV2", rows, ids, 0)})
    b.save(path)
    return path


@pytest.mark.parametrize("named", ["", "1", "1/saved_model.pb"])
def test_a_changed_asset_is_reloaded_and_a_version_outlives_its_files(tmp_path, named):
    folder = lookup_model(tmp_path / "1")
    versions = started(str(tmp_path / named))
    assert answer(versions, "dog") == [6]
    overwrite(folder / "assets" / "vocabulary.txt", b"cat\ndog", b"dog\ncat")
    settle(versions)
    for path in folder.rglob("*.*"):
        path.write_bytes(b"")
    settle(versions)
    assert answer(versions, "dog", "cat") == [5, 6]
    shutil.rmtree(folder)
    settle(versions)
    versions.current.model.reset()
    assert answer(versions, "dog", "cat", "cat") == [5, 6, 6]


def test_a_version_that_changes_while_it_is_opened_is_not_served(tmp_path):
    def load_then_change(place):
        model = load_internal(place)
        if place.endswith("2"):
            (tmp_path / "2" / "late.txt").open("a").close()
        return model

    scaling_model(tmp_path / "1", 1, -1)
    versions = started(str(tmp_path), load_then_change)
    scaling_model(tmp_path / "2", 2, -1)
    assert [settle(versions), settle(versions)] == [1, 2]


def test_a_version_that_has_ended_is_freed_at_once(tmp_path):
    save(tmp_path / "1", SOUND, raising)
    versions = started(str(tmp_path))
    save(tmp_path / "2", SOUND, raising)
    held = [weakref.ref(versions.current.model), weakref.ref(versions.current.model.package.weights["w"])]
    gc.disable()
    try:
        assert settle(versions) == 2
        assert [reference() for reference in held] == [None, None]
    finally:
        gc.enable()


def test_a_warm_up_that_would_not_fit_in_memory_is_not_tried(tmp_path):
    scaling_model(tmp_path / "1", 1, -1)
    versions = started(str(tmp_path))
    scaling_model(tmp_path / "2", 2, 2**20, 2**20)
    assert settle(versions) == 1 and "too large" in versions.statuses[2].error


@pytest.mark.parametrize("is_on_disk", [True, False])
def test_only_a_model_from_this_disk_is_cached(tmp_path, monkeypatch, is_on_disk):
    monkeypatch.setenv("MODELPORT_CACHE", str(tmp_path / "cache"))
    folder = scaling_model(tmp_path / "model", 2, -1)

    def fetch(url):
        if not (file := folder / url.rpartition("/")[2]).exists():
            raise FileNotFoundError(url)
        return file.read_bytes()

    source = str(folder) if is_on_disk else "memory://models/model.json"
    assert answer(started(source, lambda place: load_internal(place, fetch=None if is_on_disk else fetch)), 1) == [2]
    assert any(path.is_file() for path in (tmp_path / "cache").rglob("*")) == is_on_disk


@pytest.mark.parametrize("url", ["https://user:se/cret@host.invalid/", "https://host.invalid/?token=se/cret"])
def test_no_secret_becomes_the_models_name(url):
    assert "cret" not in default_name(url)
