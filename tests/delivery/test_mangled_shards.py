"""Damage that a TF.js shard's size alone does not show, or shows only as spare bytes."""

import base64
import codecs

import numpy as np
import pytest

import modelport
from support.shipped import PAGE, SHARD_BYTES, SHARDS, assert_weights, model_files, write_files, zipped
from support.web import Site

WEIGHTS = {"w0": np.random.default_rng(0).standard_normal(1536, np.float32)}
FILES = model_files(["group1-shard1of1.bin"], WEIGHTS, 2**22)
SHARD = "group1-shard1of1.bin"
MANGLINGS = [
    (lambda data: data.replace(b"\n", b"\r\n"), "carriage return"),
    (lambda data: data.decode(errors="replace").encode(), "UTF-8 text"),
    (lambda data: data.decode("latin-1").encode(), "UTF-8 text"),
    (lambda data: data.decode("cp437").encode("utf-16"), "PowerShell"),
    (lambda data: codecs.BOM_UTF8 + data, "byte order mark"),
    (base64.encodebytes, "base64"),
]


@pytest.fixture(params=["folder", "archive", "server", "fetch"])
def read(request, tmp_path):
    def weights_of(files, names=None):
        if request.param == "server":
            with Site(files) as site:
                return modelport.load_weights(f"{site.url}/model.json", names)
        if request.param == "fetch":
            return modelport.load_weights("model.json", names, fetch=files.get)
        return modelport.load_weights(
            zipped(files) if request.param == "archive" else write_files(tmp_path, files), names
        )

    return weights_of


@pytest.mark.parametrize(("mangle", "cause"), MANGLINGS)
def test_a_shard_that_was_handled_as_text(read, mangle, cause):
    with pytest.raises(modelport.FormatError, match=f"{SHARD}.*{cause}"):
        read(FILES | {SHARD: mangle(FILES[SHARD])})


@pytest.mark.parametrize("spare", [b"\n", b"\r\n", bytes(100)])
@pytest.mark.parametrize("weights", [WEIGHTS, {"w0": np.zeros(1536, np.float32)}], ids=["random", "zeros"])
def test_spare_bytes_at_the_end_change_no_weight(read, weights, spare):
    assert_weights(read(FILES | {SHARD: weights["w0"].tobytes() + spare}), weights)


def test_load_warns_of_spare_bytes():
    with pytest.warns(UserWarning, match="holds 6,145 bytes, but the manifest accounts for only 6,144"):
        modelport.load(zipped(FILES | {SHARD: FILES[SHARD] + b"\0"}))


@pytest.mark.parametrize("names", [None, ["w1"]])
def test_a_page_of_the_very_size_of_a_shard(read, names):
    with pytest.raises(modelport.ModelportError, match=f"{SHARDS[2]}.*HTML page"):
        read(model_files() | {SHARDS[2]: PAGE.ljust(SHARD_BYTES)}, names)
