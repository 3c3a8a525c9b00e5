"""One target for each parser. Whatever the bytes, it must return or raise a ModelportError."""

import gzip
import io
import os
import re
import tarfile
import tempfile
import wave
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from unittest import mock

import httpx
import numpy as np
from PIL import Image

import modelport
from fuzz import mutators
from modelport.batch.csv_input import open_csv
from modelport.batch.jsonl_input import open_jsonl
from modelport.batch.tables import TableOptions
from modelport.data.input_files import FileOptions, InputReader
from modelport.formats.label_files import LABEL_FILES, with_labels_beside
from modelport.formats.package import ReadOptions
from modelport.formats.table import read_package
from modelport.loaded import LoadedModel
from modelport.lowering.numpy_kernels.example_messages import serialize_example
from modelport.runtime.options import EngineOptions
from modelport.serving import json_calls
from modelport.serving.calls import Servable
from modelport.serving.health import Health
from modelport.serving.loading import Served
from modelport.storage import Source, diagnose
from modelport.storage.local import MemoryStore
from modelport.storage.progress import Progress
from modelport.storage.remote import http
from modelport.storage.remote.addresses import Address
from modelport.storage.remote.session import HttpSession
from modelport.storage.remote.snapshot import Snapshot
from modelport.storage.remote.store import RemoteStore
from modelport.storage.remote.transport import DownloadBudget

SEEDS = Path(__file__).parent / "seeds"
# Low, so that an input which is merely large is refused and not taken for a leak.
LIMITS = modelport.Limits(
    tensor_bytes=2**22,
    folded_bytes=2**16,
    json_bytes=2**22,
    archive_bytes=2**22,
    decoded_bytes=2**22,
    expanded_nodes=5000,
)


@dataclass(frozen=True)
class Target:
    parse: Callable[[bytes], object]
    seeds: Callable[[], list[bytes]]
    mutate: Callable[..., bytes] = mutators.blindly

    def survive(self, data):
        with suppress(modelport.ModelportError):
            self.parse(data)


@cache
def files_of(seed):
    paths = sorted(path for path in (SEEDS / seed).rglob("*") if path.is_file())
    return {path.relative_to(SEEDS / seed).as_posix(): path.read_bytes() for path in paths}


def open_model(files, name=None):
    """Read all that `inspect` and `check` read. Odd lengths go the way of `check`, on past each fault."""
    store = MemoryStore({key: memoryview(data) for key, data in files.items()}, when_missing="it is not in the seed")
    goes_on = sum(map(len, files.values())) % 2
    options = ReadOptions(limits=LIMITS, on_damage=(lambda error: None) if goes_on else None)
    model = modelport.Model(
        LoadedModel(read_package(Source(store, name, LIMITS), options), EngineOptions(limits=LIMITS))
    )
    for key in model.weights:
        with suppress(modelport.ModelportError):
            model.weights[key]
    model.summary()


def file_of(seed, name, mutate=mutators.blindly, *, named=False):
    """A target that puts its input in place of one file of a sound model."""
    return Target(
        lambda data: open_model(files_of(seed) | {name: data}, name if named else None),
        lambda: [files_of(seed)[name]],
        mutate,
    )


def archives():
    files = files_of("tfjs-weights")
    with zipfile.ZipFile(zipped := io.BytesIO(), "w") as archive:
        for index, (name, data) in enumerate(files.items()):
            archive.writestr(zipfile.ZipInfo(f"top/{name}"), data, zipfile.ZIP_DEFLATED * (index % 2))
    with tarfile.open(fileobj=(tarred := io.BytesIO()), mode="w") as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(f"töp/{name}")
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    packed = (tarred.getvalue(), files["model.json"])
    return [zipped.getvalue(), tarred.getvalue(), *(gzip.compress(data, mtime=0) for data in packed)]


def locate(data):
    url, _, path = data.decode(errors="replace").partition("\n")
    address, name = Address.split(url)
    address.describe(path)
    address.folder(name).locate(path)
    diagnose(data)


@cache
def http_session():
    with mock.patch.dict(os.environ, no_proxy="*"):
        return HttpSession("http://127.0.0.1/m/", {})


def read_answers(data):
    """A server whose every answer is the input: a status, headers, a blank line and a body."""
    head, _, body = data.partition(b"\n\n")
    status, *lines = head.split(b"\n")
    headers = [line.partition(b": ")[::2] for line in lines]
    # The HTTP library lets nothing else through.
    if not re.fullmatch(rb"[2-5]\d\d", status) or any(len(value) > 4000 for _, value in headers):
        return

    def answer(request):
        return httpx.Response(int(status), headers=headers, stream=httpx.ByteStream(body))

    address, name = Address.split("http://127.0.0.1/m/weights.bin")
    session = http_session()
    session._client._transport = httpx.MockTransport(answer)
    for ask in (lambda store: store.size(name), lambda store: store.read(name, 2, 6), lambda store: store.read(name)):
        no_lookups = mock.patch("socket.getaddrinfo", side_effect=OSError)
        with mock.patch.multiple(http, ATTEMPTS=1), no_lookups, suppress(modelport.ModelportError):
            ask(
                RemoteStore(
                    http.HttpTransport(address, session), DownloadBudget(LIMITS), Progress(None), Snapshot(LIMITS)
                )
            )


def read_labels(data):
    for name in LABEL_FILES:
        store = MemoryStore({name: memoryview(data)}, when_missing="it is not in the seed")
        with_labels_beside(table_model()._loaded.package, Source(store, None, LIMITS), [name])


def read_checkpoint_files(data):
    for name in ("checkpoint", "model.data-00000-of-00001"):
        with suppress(modelport.ModelportError):
            open_model(files_of("checkpoint") | {name: data})


@cache
def decoders():
    model = modelport.load(SEEDS / "decoders" / "graph.pb", limits=LIMITS)
    return model, list(model.signatures["serving_default"].outputs)


def decode(data):
    """Every op that parses a string."""
    model, outputs = decoders()
    for output in outputs:
        with suppress(modelport.ModelportError):
            model.run(np.array(data, object), outputs=[output])


def decodable():
    picture = Image.fromarray(np.arange(192, dtype=np.uint8).reshape(8, 8, 3))
    files = []
    for format in ("JPEG", "PNG", "GIF", "BMP", "WEBP"):
        picture.save(file := io.BytesIO(), format)
        files.append(file.getvalue())
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((2, 2, 8000, 2, "NONE", ""))
        sound.writeframes(bytes(8))
    return [*files, file.getvalue(), gzip.compress(b"ab", mtime=0), b'1.5,"a""b",2', b"-0x1p3", "[é中]+|\\d".encode()]


def check_model(data):
    """Past reading: whatever opens is also compiled and run."""
    seed = "tfjs-graph" if b'"node"' in data else "tfjs-layers"
    modelport.check(data, weights=files_of(seed)["weights.bin"], limits=LIMITS, threads=1, timeout=0.5)


@cache
def table_model():
    return modelport.load(SEEDS / "table-model")


def read_table(open_rows, data):
    reader = InputReader(table_model()._loaded.package, None, FileOptions(), modelport.Limits())
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rows")).write_bytes(data)
        rows = open_rows(path, reader, TableOptions())
        for item in rows.items():
            with suppress(modelport.ModelportError):
                rows.decoder(reader, item.payload)


def answer_request(data):
    served = Served(1, table_model()._loaded, table_model().signatures, Health([], {}))
    for method in json_calls.METHODS:
        with suppress(modelport.ModelportError):
            json_calls.answer(Servable(served, served.model.run, 2**20), method, data)


@cache
def example_model():
    return modelport.load(SEEDS / "examples" / "graph.pb", limits=LIMITS)


def read_vocabulary(data):
    files = files_of("savedmodel") | {"assets/words.txt": data}
    modelport.load("saved_model.pb", fetch=files.get, limits=LIMITS).run(["a"])


def identify_with(data):
    """Whatever opens must then work."""
    open_model({"model": data}, "model")
    identifier = modelport.LanguageIdentifier(data, limits=LIMITS)
    assert identifier.detect_many(["Ünï 中文 😀 words", "", b"\xff..."])[0] == identifier.detect("Ünï 中文 😀 words")


def check_tflite(data):
    """Whatever opens is also compiled and run."""
    open_model({"model.tflite": data}, "model.tflite")
    modelport.check(data, limits=LIMITS, threads=1, timeout=0.5)


def check_onnx(data):
    modelport.check(data, limits=LIMITS, threads=1, timeout=0.5)
    open_model({"model.onnx": data}, "model.onnx")


@cache
def onnx_seed():
    with tempfile.TemporaryDirectory() as folder:
        modelport.load(SEEDS / "tfjs-layers").save(path := Path(folder, "model.onnx"))
        return path.read_bytes()


def rewrite_ppljs(data):
    open_model(files_of("ppljs") | {"model.json": data})
    model = modelport.load(data, weights=files_of("ppljs")["model.dat"], limits=LIMITS)
    if model.format == "ppljs":
        changed = model.with_weights({name: array + 1 for name, array in list(model.weights.items())[::2]})
        with tempfile.TemporaryDirectory() as folder:
            changed.save(Path(folder, "model"), "ppljs")
            written = modelport.load_weights(Path(folder, "model"))
            assert all((written[name] == array).all() for name, array in changed.weights.items())


TARGETS = {
    "tfjs-graph": file_of("tfjs-graph", "model.json", mutators.in_json),
    "tfjs-layers": file_of("tfjs-layers", "model.json", mutators.in_json),
    "tfjs-manifest": file_of("tfjs-weights", "model.json", mutators.in_json),
    "tfjs-shard": file_of("tfjs-weights", "weights.bin"),
    "tfjs-labels": Target(
        read_labels,
        lambda: [files_of("tfjs-layers")["metadata.json"], files_of("tfjs-graph")["metadata.yaml"], b"0 a\r\n\n1 b"],
    ),
    "keras-h5": file_of("keras-h5", "model.h5", named=True),
    "keras-config": file_of("keras-folder", "config.json", mutators.in_json),
    "keras-weights": file_of("keras-folder", "model.weights.h5"),
    "savedmodel": file_of("savedmodel", "saved_model.pb", mutators.in_protobuf("SavedModel")),
    "savedmodel-v1": file_of("savedmodel-v1", "saved_model.pb", mutators.in_protobuf("SavedModel")),
    "graphdef": file_of("graphdef", "graph.pb", mutators.in_protobuf("GraphDef"), named=True),
    "graphdef-text": file_of("graphdef", "graph.pbtxt", named=True),
    "checkpoint": file_of("checkpoint", "model.index", mutators.in_checkpoint_index),
    "checkpoint-files": Target(
        read_checkpoint_files, lambda: [data for name, data in files_of("checkpoint").items() if name != "model.index"]
    ),
    "saft": Target(identify_with, lambda: list(files_of("saft").values()), mutators.in_saft),
    "tflite": Target(check_tflite, lambda: list(files_of("tflite").values()), mutators.in_flatbuffer),
    "onnx": Target(check_onnx, lambda: [onnx_seed()]),
    "ppljs": Target(rewrite_ppljs, lambda: [files_of("ppljs")["model.json"]], mutators.in_json),
    "vocabulary": Target(read_vocabulary, lambda: [b"a\nb\n", b"\xef\xbb\xbfa\tb\r\nc"]),
    "example": Target(
        lambda data: example_model().run([data, data]),
        lambda: [serialize_example({"fixed": [1.0, 2.0], "steps": [1, 2], "sparse": ["a"], "ragged": [3]})],
    ),
    "decoders": Target(decode, decodable),
    "check": Target(
        check_model, lambda: [files_of(seed)["model.json"] for seed in ("tfjs-graph", "tfjs-layers")], mutators.in_json
    ),
    "http": Target(
        read_answers,
        lambda: [
            b'206\nContent-Range: bytes 2-5/8\nContent-Length: 4\nETag: W/"a"\n\ncdef',
            b"200\nContent-Encoding: gzip\nContent-Type: text/html\n\n" + gzip.compress(b"<html>abc", mtime=0),
            b"429\nRetry-After: Fri, 31 Dec 1999 23:59:59 GMT\n\n",
            b"302\nLocation: //127.0.0.1:1/a?b\n\n",
        ],
    ),
    "archive": Target(partial(modelport.load_weights, limits=LIMITS), archives),
    "url": Target(locate, lambda: [b"https://u:p@host/o/a%2Fmodel.json?t=a/b#c\n./d/e%20f.bin?g", b"s3://a/b\nc"]),
    "csv": Target(
        partial(read_table, open_csv),
        lambda: [b'size,word\n1.5,"a, b"\n2e3,c\n', b"Title\r\n\r\nSize;Word\r\n1.234,5;a\r\n"],
    ),
    "jsonl": Target(partial(read_table, open_jsonl), lambda: [b'{"size": 1, "word": {"b64": "YQ"}}'], mutators.in_json),
    "request": Target(
        answer_request,
        lambda: [
            b'{"instances": [{"size": 1, "word": "a"}, {"size": 2.5, "word": {"b64": "YQ=="}}]}',
            b'{"signature_name": "serving_default", "inputs": {"size": [1], "word": ["a"]}}',
            b'{"context": {"a": [1]}, "examples": [{"size": 1.5, "word": ["a"]}]}',
        ],
        mutators.in_json,
    ),
}
