"""A remote model is one version of its files, or an error; and an unchanged one is never refused."""

import itertools
import json
import os
import posixpath
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from zlib import crc32

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import modelport
from modelport.storage.remote import store as remote
from modelport.tasks.pull import pull
from support import needs
from support.shipped import SHARDS, WEIGHTS, assert_weights, model_files, prefixed, zipped
from support.web import Answer, Site, files_of

OLD = model_files()
NEW_WEIGHTS = {name: -array - 1 for name, array in WEIGHTS.items()}
RETRAINED = model_files(weights=NEW_WEIGHTS)
# The same sizes, with the weights in another order: the old JSON would give their names to the wrong values.
REORDERED = model_files(weights=dict(reversed(NEW_WEIGHTS.items())))

COUNT = itertools.count()
VALIDATORS = {
    "etag": lambda body, request: {"ETag": f'"{crc32(body)}"'},
    "weak": lambda body, request: {"ETag": f'W/"{crc32(body)}"'},
    "date": lambda body, request: {"Last-Modified": formatdate(crc32(body) % 10**9, usegmt=True)},
    "none": lambda body, request: {},
    "date of now": lambda body, request: {"Last-Modified": formatdate(usegmt=True), "Date": formatdate(usegmt=True)},
    "date of each mirror": lambda body, request: {"Last-Modified": formatdate(next(COUNT), usegmt=True)},
    "etag of each request": lambda body, request: {"ETag": f'"{next(COUNT)}"'},
    "etag of each encoding": lambda body, request: {"ETag": f'"{crc32(body)}-{request.headers["accept-encoding"]}"'},
}
USABLE = ["etag", "weak", "date", "etag of each encoding"]
every_host = pytest.mark.parametrize("validator", VALIDATORS)


def changed():
    return pytest.raises(modelport.FetchError, match="changed on the server")


class Host(Site):
    def __init__(self, files, validator, **quirks):
        super().__init__(files, **quirks)
        self.validator = VALIDATORS[validator]

    def answer(self, request):
        answer = super().answer(request)
        if answer.status < 300:
            answer.headers.pop("ETag", None)
            answer.headers |= self.validator(self.files[request.name], request)
        return answer


def cut_once(name, then=lambda: None):
    pending = [name]

    def meddle(request, answer):
        if request.method == "GET" and request.name in pending:
            pending.clear()
            answer.cut_after = 500
            then()

    return meddle


@every_host
@pytest.mark.parametrize("quirk", [{}, {"ranges": False}, {"compress": True}], ids=str)
def test_an_unchanged_model_is_read_in_any_order_through_dropped_connections(validator, quirk):
    with Host(OLD, validator, meddle=cut_once(SHARDS[1]), **quirk) as site:
        model = modelport.load(f"{site.url}/model.json")
        np.testing.assert_array_equal(model.weights["w3"], WEIGHTS["w3"])
        assert_weights(model.weights)


@every_host
@pytest.mark.parametrize(
    "use", [lambda m: m.weights["w0"], lambda m: m.run(np.zeros((1, 1536), "f"))], ids=["weight", "run"]
)
def test_a_redeploy_after_load_is_an_error_each_time(validator, use):
    with Host(OLD, validator) as site:
        model = modelport.load(f"{site.url}/model.json")
        site.files = REORDERED
        for _ in range(2):
            with changed():
                use(model)


@every_host
@pytest.mark.parametrize("second", ["w1", "w3"], ids=["shared shard", "other shards"])
def test_shards_that_change_between_two_reads(validator, second):
    with Host(OLD, validator) as site:
        model = modelport.load(f"{site.url}/model.json")
        model.weights["w0"]
        site.files = RETRAINED
        with changed():
            model.weights[second]


@every_host
def test_a_model_that_has_arrived_needs_its_server_no_more(validator):
    with Host(OLD, validator) as site:
        model = modelport.load(f"{site.url}/model.json", progress=lambda _: None)
    assert_weights(model.weights)


@pytest.mark.parametrize("validator", USABLE)
def test_a_redeploy_in_the_midst_of_the_shards(validator):
    def redeploy(request, _):
        if len(site.asked()) == len(OLD):
            site.files = RETRAINED | {request.name: OLD[request.name]}

    with Host(OLD, validator, meddle=redeploy) as site, changed():
        modelport.load_weights(f"{site.url}/model.json")


@pytest.mark.parametrize("validator", USABLE)
def test_a_validator_confirms_without_moving_bytes(validator):
    with Host(OLD, validator) as site:
        assert_weights(modelport.load_weights(f"{site.url}/model.json"))
    assert site.sent == sum(map(len, OLD.values()))


def test_without_a_validator_one_weight_moves_its_bytes_and_the_json_twice():
    with Host(OLD, "none") as site:
        modelport.load(f"{site.url}/model.json").weights["w1"]
    not_found = sum(
        len(site.answer(asked).body) for asked in site.requests if asked.name not in OLD and asked.method == "GET"
    )
    assert site.sent - not_found == WEIGHTS["w1"].nbytes + 2 * len(OLD["model.json"])


def one_version(read, *versions):
    try:
        found = read()
    except modelport.FetchError as error:
        assert "changed on the server" in str(error)
    else:
        assert any(all(np.array_equal(found[name], weights[name]) for name in weights) for weights in versions)


@every_host
@pytest.mark.parametrize("count", [1, 6])
def test_a_download_that_a_redeploy_cuts_is_not_joined(validator, count):
    paths = [f"group1-shard{n + 1}of{count}.bin" for n in range(count)]
    old, new = (model_files(paths, weights, 6 * 4096 // count) for weights in (WEIGHTS, NEW_WEIGHTS))
    with Host(old, validator, meddle=cut_once(paths[-1], lambda: site.files.update(new))) as site:
        one_version(lambda: modelport.load_weights(f"{site.url}/model.json"), NEW_WEIGHTS)


@every_host
def test_an_archive_that_is_replaced_while_it_arrives(validator):
    def meddle(request, answer):
        if request.method == "GET" and "range" not in request.headers and site.files != new:
            answer.cut_after, site.files = 5000, new

    old, new = ({"m.zip": zipped(files, 0)} for files in (OLD, RETRAINED))
    with Host(old, validator, meddle=meddle) as site:
        one_version(lambda: modelport.load_weights(f"{site.url}/m.zip"), NEW_WEIGHTS)


@every_host
def test_weights_at_another_url(validator):
    with Host(OLD, validator) as site, Host(OLD, validator) as bucket:
        model = modelport.load(f"{site.url}/model.json", weights=f"{bucket.url}/")
        site.files = bucket.files = REORDERED
        with changed():
            model.weights["w0"]


@every_host
def test_a_saved_model_whose_vocabulary_is_replaced(validator):
    files = files_of(needs.ROOT / "fuzz" / "seeds" / "savedmodel")
    with Host(files, validator) as site:
        model = modelport.load(f"{site.url}/")
        site.files = files | {"saved_model.pb": files["saved_model.pb"].replace(b"serving_default", b"serving_another")}
        site.files["assets/words.txt"] = b"\n".join(reversed(files["assets/words.txt"].split())) + b"\n"
        with changed():
            model.run(["b", "a"])


def test_a_redirect_that_comes_to_lead_to_a_version_with_the_same_date():
    def latest(request, answer):
        answer.headers |= {"ETag": None, "Last-Modified": formatdate(0, usegmt=True)}
        return None if "/" in request.name else Answer(302, headers={"Location": f"/{version}/{request.name}"})

    version = 1
    with Site(prefixed("1/", OLD) | prefixed("2/", REORDERED), meddle=latest) as site:
        model = modelport.load(f"{site.url}/model.json")
        version = 2
        with changed():
            model.weights["w0"]


def test_a_manifest_that_is_signed_anew_for_each_request_is_unchanged():
    def sign(request, _):
        manifest = model_files([f"{name}?sig={next(COUNT)}" for name in SHARDS])["model.json"]
        return Answer(200, manifest) if request.name == "model.json" else None

    with Site(OLD, meddle=sign) as site:
        assert_weights(modelport.load(f"{site.url}/model.json").weights)


def test_a_link_that_has_expired_is_no_change():
    with Site(OLD) as site:
        model = modelport.load(f"{site.url}/model.json")
        site.meddle = lambda request, _: Answer(403) if request.name == "model.json" else None
        assert_weights(model.weights)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_fetches_on_connections_of_its_own():
    with Site(OLD) as site:
        model = modelport.load(f"{site.url}/model.json")
        inherited, count = {request.connection for request in site.requests}, len(site.requests)
        if not (child := os.fork()):
            try:
                assert_weights(model.weights)
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
        assert inherited.isdisjoint(request.connection for request in site.requests[count:])
        assert_weights(model.weights)


def test_threads_read_one_version():
    with Host(OLD, "none") as site, ThreadPoolExecutor(4) as pool:
        model = modelport.load(f"{site.url}/model.json")
        assert_weights(dict(zip(WEIGHTS, pool.map(model.weights.get, WEIGHTS), strict=True)))


@pytest.mark.parametrize("validator", ["etag", "none"])
def test_reading_every_weight_in_turn_takes_a_linear_number_of_requests(validator, monkeypatch):
    monkeypatch.setattr(remote, "_LEAST_WORTH_SAVING", 2**22)
    weights = {f"w{n}": np.full(128, n, np.float32) for n in range(40)}
    files = model_files([f"group1-shard{n + 1}of40.bin" for n in range(40)], weights, 512)
    with Host(files, validator) as site:
        assert_weights(modelport.load(f"{site.url}/model.json").weights, weights)
    assert len(site.requests) < 5 * len(files)


@pytest.mark.parametrize(("first", "new"), [([], REORDERED), (["w0"], RETRAINED)], ids=["json", "shards"])
def test_a_change_behind_fetch(first, new):
    files = dict(OLD)
    model = modelport.load("model.json", fetch=files.get)
    [model.weights[name] for name in first]
    files.update(new)
    with changed():
        model.weights["w3"]


class CachedListings(MemoryFileSystem):
    """Answers `info` from listings that it keeps, as the drivers of object stores do."""

    protocol = "cached"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.replace("cached://", "memory://"))

    def info(self, path, **_):
        folder = posixpath.dirname(path)
        if folder not in self.dircache:
            self.dircache[folder] = [self.facts(name) for name in self.store if posixpath.dirname(name) == folder]
        return next((x for x in self.dircache[folder] if x["name"] == path), None) or super().info(path)

    def facts(self, name):
        return {"name": name, "type": "file", "size": self.store[name].size, "ETag": crc32(self.cat_file(name))}


class WithoutValidators(CachedListings):
    def facts(self, name):
        return super().facts(name) | {"ETag": None}


@pytest.fixture(params=[MemoryFileSystem, CachedListings, WithoutValidators])
def bucket(request):
    fsspec.register_implementation("cached", request.param, clobber=True)
    memory = MemoryFileSystem()
    yield (
        f"{'memory' if request.param is MemoryFileSystem else 'cached'}://versions/model.json",
        lambda files: memory.pipe(prefixed("/versions/", files)),
    )
    memory.rm("/versions", recursive=True)


@pytest.mark.parametrize(
    ("first", "new", "second"), [([], REORDERED, "w3"), (["w0"], RETRAINED, "w3"), (["w0"], RETRAINED, "w1")]
)
def test_a_change_in_a_store(bucket, first, new, second):
    url, deploy = bucket
    deploy(OLD)
    model = modelport.load(url)
    [model.weights[name] for name in first]
    deploy(new)
    with changed():
        model.weights[second]
    np.testing.assert_array_equal(modelport.load(url).weights[second], NEW_WEIGHTS[second])


def test_the_same_files_uploaded_again_are_no_change(bucket):
    url, deploy = bucket
    deploy(OLD)
    model = modelport.load(url)
    model.weights["w0"]
    deploy(OLD)
    assert_weights(model.weights)


def interrupt_pull(site, folder):
    def breaking(request, answer):
        if request.name == SHARDS[-1] and request.method == "GET":
            answer.cut_after = 1000
            return Answer(503) if "range" in request.headers else answer
        return None

    site.meddle = breaking
    with pytest.raises(modelport.FetchError):
        pull(f"{site.url}/model.json", folder)
    site.meddle = None


@every_host
@pytest.mark.parametrize("files", [OLD, RETRAINED], ids=["unchanged", "retrained"])
def test_a_second_pull_keeps_no_part_of_another_version(tmp_path, validator, files):
    with Host(OLD, validator) as site:
        interrupt_pull(site, tmp_path / "m")
        site.files = files
        pull(f"{site.url}/model.json", tmp_path / "m")
    assert files_of(tmp_path) == prefixed("m/", files)


@every_host
def test_a_redeploy_during_a_pull_leaves_no_folder(tmp_path, validator):
    def redeploy(request, _):
        if request.name in SHARDS:
            site.files = REORDERED

    with Host(OLD, validator, meddle=redeploy) as site:
        with changed():
            pull(f"{site.url}/model.json", tmp_path / "m")
        assert not (tmp_path / "m").exists()
        pull(f"{site.url}/model.json", tmp_path / "m")
    assert json.loads((tmp_path / "m" / "model.json").read_bytes()) == json.loads(REORDERED["model.json"])
    assert files_of(tmp_path) == prefixed("m/", REORDERED)
