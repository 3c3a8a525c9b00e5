"""TF.js files written by hand, independently of modelport's writers."""

import json
from base64 import b64encode

import numpy as np

FLOAT, INT32 = {"type": "DT_FLOAT"}, {"type": "DT_INT32"}


def text(value):
    return {"s": b64encode(value.encode()).decode()}


def texts(*values):
    return {"list": {"s": [text(value)["s"] for value in values]}}


def ints(*values):
    return {"list": {"i": [str(value) for value in values]}}


def dims(*sizes):
    return {"dim": [{"size": str(size)} for size in sizes]}


def node(name, op, *inputs, **attrs):
    return {"name": name, "op": op, "input": list(inputs), "attr": attrs}


def placeholder(name, *sizes, dtype=FLOAT):
    return node(name, "Placeholder", dtype=dtype, shape={"shape": dims(*sizes)})


def encoded(array):
    if array.dtype == object:
        return b"".join(len(item).to_bytes(4, "little") + item for item in array.flat)
    return array.tobytes()


def write_group(folder, arrays, sizes=(), prefix="group1"):
    """A manifest group whose shards have `sizes`, and a last one with the rest."""
    data = b"".join(map(encoded, arrays.values()))
    cuts = [0, *np.cumsum(sizes, dtype=int), len(data)]
    paths = [f"{prefix}-shard{n}of{len(cuts) - 1}.bin" for n in range(1, len(cuts))]
    folder.mkdir(exist_ok=True)
    for path, start, stop in zip(paths, cuts, cuts[1:], strict=False):
        (folder / path).write_bytes(data[start:stop])
    entries = [
        {"name": name, "shape": list(a.shape), "dtype": "string" if a.dtype == object else a.dtype.name}
        for name, a in arrays.items()
    ]
    return {"paths": paths, "weights": entries}


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


def write_graph(folder, nodes, weights=None, functions=(), **top_level):
    """`weights` that no node of the graph, its functions or its initializer declares get a Const in the graph."""
    weights = weights or {}
    elsewhere = [n for f in functions for n in f["nodeDef"]] + top_level.get("modelInitializer", {}).get("node", [])
    declared = {n["name"] for n in [*nodes, *elsewhere]}
    constants = [node(name, "Const") for name in weights if name not in declared]
    topology = {"node": [*constants, *nodes], "library": {"function": list(functions)}, "versions": {}}
    document = {"modelTopology": topology, "weightsManifest": [write_group(folder, weights)], **top_level}
    return write_json(folder / "model.json", document)
