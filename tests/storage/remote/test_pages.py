"""Addresses as people paste them. The sites' own hosts are only ever parsed."""

import gzip

import pytest

import modelport
from modelport.storage.remote.pages import read_page_address
from support.shipped import assert_weights, model_files, prefixed, tarred, write_files, zipped
from support.web import Answer, Site

FILES = model_files()


@pytest.mark.parametrize(
    ("page", "download"),
    [
        ("github.com/a/b/blob/main/web/model.json", "github.com/a/b/raw/main/web/model.json"),
        ("github.com/a/b/tree/v1/web#readme", "github.com/a/b/raw/v1/web"),
        ("github.com/a/b", "github.com/a/b/raw/HEAD/"),
        ("huggingface.co/a/b/tree/main", "huggingface.co/a/b/resolve/main"),
        ("huggingface.co/spaces/a/b/blob/main/m.h5", "huggingface.co/spaces/a/b/resolve/main/m.h5"),
        ("tfhub.dev/google/yamnet/1", "tfhub.dev/google/yamnet/1?tf-hub-format=compressed"),
        ("tfhub.dev/google/lite-model/x/y/1", "tfhub.dev/google/lite-model/x/y/1?lite-format=tflite"),
        ("www.kaggle.com/models/g/m/tfLite/v/1", "www.kaggle.com/api/v1/models/g/m/tfLite/v/1/download"),
        (
            "www.kaggle.com/models/g/m/frameworks/tfJs/variations/v/versions/2",
            "www.kaggle.com/api/v1/models/g/m/tfJs/v/2/download",
        ),
    ],
)
def test_the_download_behind_a_page(page, download):
    assert read_page_address(f"https://{page}").downloads == [f"https://{download}"]


def test_a_kaggle_page_without_a_variation_says_what_to_choose():
    address = "https://www.kaggle.com/models/google/movenet"
    assert "Choose a framework" in str(read_page_address(address).error(address))


def as_pages(request, answer):
    """All that is not a download is a page."""
    if not any(part in request.target for part in ("/raw/", "/resolve/", "/api/", "-format=")):
        return Answer(200, b"<!DOCTYPE html><title>A page</title>", {"Content-Type": "text/html"})
    return None


@pytest.mark.parametrize(
    ("page", "files"),
    [
        ("a/b/blob/main/web/model.json", prefixed("a/b/raw/main/web/", FILES)),
        ("a/b/tree/main/web", prefixed("a/b/raw/main/web/", FILES)),
        ("a/b/tree/main", prefixed("a/b/resolve/main/", FILES)),
        ("models/g/m/tfJs/v/1", {"api/v1/models/g/m/tfJs/v/1/download": tarred(FILES)}),
        ("google/m/1", {"google/m/1": tarred(FILES)}),
        ("google/tfjs-model/m/1", prefixed("google/tfjs-model/m/1/", FILES)),
    ],
    ids=["blob", "tree", "hugging face", "kaggle", "hub", "hub for tfjs"],
)
def test_a_page_opens_its_model(page, files):
    with Site(files, meddle=as_pages) as site:
        assert_weights(modelport.load(f"{site.url}/{page}").weights)


def test_a_folder_that_only_looks_like_a_page_opens_as_it_is():
    with Site(prefixed("models/tree/main/1/", FILES)) as site:
        assert_weights(modelport.load(f"{site.url}/models/tree/main/1").weights)


def test_x_gzip_is_gzip():
    def meddle(request, answer):
        return (
            Answer(200, gzip.compress(FILES[request.name]), {"Content-Encoding": "x-gzip"})
            if request.name in FILES
            else None
        )

    with Site(FILES, meddle=meddle) as site:
        assert_weights(modelport.load(f"{site.url}/model.json").weights)


@pytest.mark.parametrize("name", ["all", "all.zip"])
def test_many_models_are_listed(tmp_path, name):
    files = {**prefixed("x/small/", FILES), **prefixed("y/deep/large/", FILES), "y/lite.tflite": b""}
    write_files(tmp_path / "all", files)
    (tmp_path / "all.zip").write_bytes(zipped(files))
    with pytest.raises(modelport.ModelportError, match=r"x/small.*y/deep/large"):
        modelport.load(tmp_path / name)
