import subprocess
from contextlib import contextmanager

import httpx
import keras
import pytest

import modelport
from modelport.tasks.view import server
from support.browser import opened
from support.commands import EXAMPLE, invoke, spawn


@contextmanager
def viewing(path):
    with spawn("view", path, "--no-browser", stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().strip()
        finally:
            process.terminate()


@pytest.mark.parametrize("name", ["exported", "copy.onnx"])
def test_the_page_draws_the_ops_with_their_shapes(tmp_path, name):
    layers = [keras.layers.Conv2D(5, 3, activation="relu"), keras.layers.Flatten(), keras.layers.Dense(7, "softmax")]
    keras.Sequential([keras.Input((8, 8, 3), name="pixels"), *layers]).export(tmp_path / "exported")
    modelport.load(tmp_path / "exported").save(tmp_path / "copy.onnx")
    with viewing(tmp_path / name) as url, opened(url, tmp_path / "profile") as page:
        page.wait_for("document.body.classList.contains('default')")
        texts = page.wait_for("[...document.querySelectorAll('#canvas text')].map(text => text.textContent)")
        fetched = page.wait_for("performance.getEntriesByType('resource').map(entry => entry.name)")
    assert all(address.startswith(url) for address in fetched)
    assert {"pixels", "Relu", "Softmax", "?\u00d77"} <= set(texts) and "StatefulPartitionedCall" not in texts


def test_only_the_page_and_the_model_are_served_and_only_to_who_knows_the_path():
    with viewing(EXAMPLE) as url:
        assert "default-src 'self'" in httpx.get(url).headers["Content-Security-Policy"]
        assert httpx.get(f"{url}model.onnx").status_code == 200
        for other in (f"{url}server.py", f"{url}%2e%2e/index.html", f"{url.rsplit('/', 2)[0]}/model.onnx"):
            assert httpx.get(other).status_code == 404


def test_without_netron_the_extra_is_named(monkeypatch):
    monkeypatch.setattr(server, "find_spec", lambda name: None)
    assert "modelport[view]" in invoke("view", EXAMPLE, code=1).stderr
