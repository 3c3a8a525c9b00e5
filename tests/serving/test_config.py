"""Config files, version policies, labels, and base paths in every kind of store."""

import shutil
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import fsspec
import pytest

import modelport
from modelport.serving import versions as versions_module
from modelport.serving.catalog import Catalog, Wanted
from modelport.serving.config import ModelConfig, Policy
from modelport.serving.refusals import RefusalError
from modelport.serving.versions import Versions
from support.commands import invoke, load_internal, scaling_model
from support.server import serving, started, wait_for


@pytest.fixture
def root(tmp_path):
    """Version N of `a` multiplies by N, and that of `b` by 10 N."""
    for name, number in ("a1", "a2", "a3", "b1"):
        (tmp_path / name).mkdir(exist_ok=True)
        scaling_model(tmp_path / name / number, int(number) * (10 if name == "b" else 1), -1)
    return tmp_path


def entry(name, rest="", base=None):
    return f"config {{ name: '{name}' base_path: '{base or name}' model_platform: 'tensorflow' {rest} }}"


def listed(*entries):
    return f"model_config_list {{ {' '.join(entries)} }}"


def pinned(*numbers, **labels):
    text = " ".join(f"version_labels {{ key: '{key}' value: {value} }}" for key, value in labels.items())
    return f"model_version_policy {{ specific {{ versions: {list(numbers)} }} }} {text}"


def opened(root, *entries):
    (root / "models.config").write_text(listed(*entries))
    catalog = Catalog(partial(Versions, load=load_internal))
    catalog.serve_file(root / "models.config")
    return catalog


def edit(catalog, root, text):
    (root / "models.config").write_bytes(text if isinstance(text, bytes) else text.encode())
    return settle(catalog)


def settle(catalog):
    for _ in range(3):
        catalog.reread()
        catalog.refresh()
    return catalog.available()


def factor(catalog, *wanted):
    return catalog.find(Wanted(*wanted)).model.run([1])["y"].item()


@pytest.mark.parametrize(
    ("policy", "at_first", "with_4", "without_3"),
    [
        ("", [3], [4], [4]),
        ("latest { num_versions: 2 }", [3, 2], [4, 3], [4, 2]),
        ("all {}", [3, 2, 1], [4, 3, 2, 1], [4, 2, 1]),
        ("specific { versions: 1 versions: 4 }", [1], [4, 1], [4, 1]),
    ],
)
def test_policies(root, policy, at_first, with_4, without_3):
    catalog = opened(root, entry("a", f"model_version_policy {{ {policy} }}"), entry("b"))
    assert catalog.available() == {"a": at_first, "b": [1]}
    scaling_model(root / "a/4", 4, -1)
    assert settle(catalog)["a"] == with_4
    shutil.rmtree(root / "a/3")
    assert settle(catalog)["a"] == without_3
    assert [factor(catalog, "a", number) for number in (None, *without_3)] == [4, *without_3]


def test_a_label_moves_only_once_its_version_is_available(root):
    catalog = opened(root, entry("a", pinned(1, 2, stable=1, canary=2)))
    assert edit(catalog, root, listed(entry("a", pinned(2, 4, stable=2, canary=4)))) == {"a": [2]}
    assert [factor(catalog, "a", None, label) for label in ("stable", "canary")] == [2, 2]
    assert edit(catalog, root, listed(entry("a", pinned(3, 4, stable=4)))) == {"a": [3, 2]}
    assert factor(catalog, "a", None, "stable") == 2
    scaling_model(root / "a/4", 4, -1)
    assert settle(catalog) == {"a": [4, 3]} and factor(catalog, "a", None, "stable") == 4
    with pytest.raises(RefusalError, match="Unrecognized"):
        factor(catalog, "a", None, "canary")


def test_models_come_go_and_move_and_the_others_are_not_loaded_again(root):
    catalog = opened(root, entry("a"))
    served = catalog.find(Wanted("a"))
    assert edit(catalog, root, "\ufeff# Two.\r\n" + listed(entry("a"), entry("b"))) == {"a": [3], "b": [1]}
    assert catalog.find(Wanted("a")) is served
    assert edit(catalog, root, listed(entry("b", base="later"))) == {"b": [1]} and factor(catalog, "b") == 10
    (root / "later").mkdir()
    scaling_model(root / "later/1", 7, -1)
    assert settle(catalog) == {"b": [1]} and factor(catalog, "b") == 7


BROKEN = {
    "empty": ("", "no model_config_list"),
    "cut": (listed(entry("b"))[:-3], "no valid ModelServerConfig"),
    "misspelt": (listed(entry("b", "model_versions_policy { all {} }")), "model_versions_policy"),
    "twice": (listed(entry("b"), entry("b")), "twice"),
    "no path": (listed("config { name: 'b' }"), "no base_path"),
    "name": (listed(entry("b/c")), "'b/c'"),
    "no version": (listed(entry("b", pinned())), "names no version"),
    "stray label": (listed(entry("b", pinned(1, stable=2))), "outside its policy"),
    "store": (listed(entry("b", base="unheard://bucket/b")), "unheard://"),
    "encoding": (listed(entry("b")).encode("utf-16"), "not UTF-8"),
}


@pytest.mark.parametrize(("text", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_edit_leaves_the_old_set_serving_and_stops_a_start(root, caplog, text, reason):
    catalog = opened(root, entry("a"))
    assert edit(catalog, root, text) == {"a": [3]}
    assert [reason in message for message in caplog.messages] == [True]
    with pytest.raises(modelport.ModelportError, match=reason):
        Catalog(partial(Versions, load=load_internal)).serve_file(root / "models.config")
    assert edit(catalog, root, listed(entry("b"))) == {"b": [1]}


def test_a_failed_load_is_tried_again_although_its_files_stay(root, monkeypatch):
    monkeypatch.setattr(versions_module, "FIRST_RETRY_SECONDS", 0)
    failures = [MemoryError(), OSError("the disk is away")]

    def load(place):
        if failures:
            raise failures.pop()
        return load_internal(place)

    versions = Versions("b", ModelConfig(str(root / "b")), load)
    versions.start()
    assert (versions.statuses[1].state, versions.offer.versions) == ("END", {})
    versions.refresh()
    assert versions.statuses[1].state == "AVAILABLE"


def changes(versions, publish):
    seen = [list(versions.offer.versions)]
    for number in "12":
        publish(number)
        versions.refresh()
        versions.refresh()
        seen.append(versions.current.model.run([1])["y"].tolist())
    return seen


def test_a_bucket_that_is_empty_at_first(root):
    memory, bucket = fsspec.filesystem("memory"), f"/{root.name}/a"

    def publish(number):
        memory.pipe({f"{bucket}/{number}/{file.name}": file.read_bytes() for file in (root / "a" / number).iterdir()})

    assert changes(started(f"memory:/{bucket}"), publish) == [[], [1], [2]]


def test_a_web_server_with_and_without_an_index(root, monkeypatch, caplog):
    caplog.set_level("DEBUG")
    monkeypatch.setenv("no_proxy", "*")
    (root / "site").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as site:
        Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{site.server_port}"
        versions = Versions("m", ModelConfig(f"{url}/site?token=secret"), load_internal)
        versions.start()
        assert changes(versions, lambda number: shutil.copytree(root / "a" / number, root / "site" / number)) == [
            [],
            [1],
            [2],
        ]
        (root / "a/index.html").write_text("Nothing to see.")
        assert list(started(f"{url}/a", policy=Policy(None, frozenset({2}))).offer.versions) == [2]
        assert started(f"{url}/b/1").current.model.run([1])["y"] == 10
        site.shutdown()
    versions.refresh()
    assert versions.current.number == 2 and "cannot be reached" in caplog.text and "secret" not in caplog.text


def test_an_archive_of_versions(root):
    assert started(shutil.make_archive(root / "models", "zip", root, "a")).current.number == 3


def test_tensorflow_servings_flags_and_a_base_path_that_comes_later(root):
    flags = f"--model_base_path={root / 'later'}", "--model_name=m", "--rest_api_port=0", "--poll=0.05"
    with serving(None, *flags, "--enable_batching=true", "--rest_api_enable_cors_support") as client:
        assert client.grpc.startswith("127.0.0.1:")
        assert (client.get("/health").status_code, client.post("/v1/models/m:predict").status_code) == (503, 404)
        (root / "b").rename(root / "later")
        wait_for(lambda: client.get("/health").status_code == 200)
        assert client.post("/v1/models/m:predict", json={"instances": [2]}).json() == {"predictions": [20]}


def test_a_running_server_follows_its_config_file(root):
    (file := root / "models.config").write_text(listed(entry("a")))
    with serving(None, "--config", file, "--poll", "0.05", "--file_system_poll_wait_seconds=0") as client:
        file.write_text(listed(entry("a", pinned(2, stable=2)), entry("b")))
        wait_for(lambda: client.get("/health").json().get("models") == {"a": ["2"], "b": ["1"]})
        assert client.post("/v1/models/a/labels/stable:predict", json={"inputs": [1]}).json() == {"outputs": [2]}
        states = client.get("/v1/models/a").json()["model_version_status"]
        assert [(each["version"], each["state"]) for each in states] == [("3", "END"), ("2", "AVAILABLE")]


@pytest.mark.parametrize("flags", [[], ["a", "--config", "b"], ["a", "--batch-wait", "1"]])
def test_flags_that_do_not_go_together(flags):
    assert "Usage" in invoke("serve", *flags, code=2).stderr
