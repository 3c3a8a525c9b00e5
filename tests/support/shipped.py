"""A small TF.js model as a dict of files, and the ways in which such files get packed."""

import io
import json
import tarfile
import zipfile

import numpy as np

from support.tfjs_files import node, placeholder

SHARD_BYTES = 4096
WEIGHTS = {f"w{index}": np.arange(1536, dtype=np.float32) + 10_000 * index for index in range(4)}
SHARDS = [f"group1-shard{number}of6.bin" for number in range(1, 7)]
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 4096\n"
PAGE = b"<!DOCTYPE html>\n<html><head><title>My App</title></head></html>"


def model_files(paths=SHARDS, weights=WEIGHTS, shard_bytes=SHARD_BYTES, nodes=None, **top_level):
    """By default y = x + w0, in six shards that weights cross. `paths` is what the manifest calls the shards."""
    data = b"".join(array.tobytes() for array in weights.values())
    entries = [{"name": name, "shape": list(a.shape), "dtype": "float32"} for name, a in weights.items()]
    nodes = nodes or [placeholder("x", -1, 1536), node("y", "AddV2", "x", "w0")]
    document = {
        "modelTopology": {"node": [*(node(name, "Const") for name in weights), *nodes], "versions": {}},
        "weightsManifest": [{"paths": list(paths), "weights": entries}],
        **top_level,
    }
    count = len(paths)
    shards = {f"group1-shard{n + 1}of{count}.bin": data[n * shard_bytes :][:shard_bytes] for n in range(count)}
    return {"model.json": json.dumps(document).encode(), **shards}


def assert_weights(found, expected=WEIGHTS):
    assert list(found) == list(expected)
    for name, array in expected.items():
        np.testing.assert_array_equal(found[name], array)


def prefixed(prefix, files):
    return {prefix + name: data for name, data in files.items()}


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, method)
    return buffer.getvalue()


def tarred(files, mode="w:gz"):
    """A value that is a `str` makes a symbolic link."""
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode=mode) as archive:
        for name, data in files.items():
            entry = tarfile.TarInfo(name)
            if isinstance(data, str):
                entry.type, entry.linkname, data = tarfile.SYMTYPE, data, b""
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return buffer.getvalue()
