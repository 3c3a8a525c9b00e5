"""How opening a model grows with ten times the nodes or the weights: `python benchmarks/scaling.py`.

Each measurement is a process of its own. Time is processor time, and memory the rise of the peak resident size,
both after a tiny model has brought in every import. The sizes take turns, and the median counts: the best
run would favour the short one, which can fall wholly into a quiet moment of the machine.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import numpy as np

import modelport

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.tfjs_files import FLOAT, node, placeholder, write_graph

REPEATS = 5


def links(count):
    return pairwise(["x", *(f"layer_{index}/add" for index in range(1, count))])


def chain(folder, count):
    nodes = [node(name, "AddV2", last, "x", T=FLOAT) for last, name in links(count)]
    write_graph(folder, [placeholder("x", 4), *nodes])


def frozen_chain(folder, count):
    from modelport.formats.tensorflow import messages

    attrs = {key: [{"key": key, "value": {"type": 1}}] for key in ("dtype", "T")}
    nodes = [{"name": name, "op": "AddV2", "input": [last, "x"], "attr": attrs["T"]} for last, name in links(count)]
    graph = messages.new("GraphDef", node=[{"name": "x", "op": "Placeholder", "attr": attrs["dtype"]}, *nodes])
    folder.mkdir()
    (folder / "graph.pb").write_bytes(graph.SerializeToString())


def weights(format, size=16):
    def write(folder, count):
        arrays = {f"layer_{index}/kernel": np.full(size, index, np.float32) for index in range(count)}
        modelport.save_weights(arrays, folder, format)

    return write


CASES = {
    "TF.js graph, nodes": (chain, 20_000),
    "GraphDef, nodes": (frozen_chain, 20_000),
    "TF.js manifest, small weights": (weights("tfjs-weights"), 10_000),
    "checkpoint, small weights": (weights("checkpoint"), 10_000),
    "TF.js manifest, weights of 1 MB": (weights("tfjs-weights", 250_000), 50),
}


def use(folder):
    model = modelport.load(folder)
    return model, [array.sum() for array in model.weights.values()]


def peak_megabytes():
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss starts at the parent's.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def measure(tiny, folder):
    use(tiny)
    seconds, megabytes = time.process_time(), peak_megabytes()
    use(folder)
    print(json.dumps([time.process_time() - seconds, peak_megabytes() - megabytes]))


def main():
    print("| case | count | seconds | MB | time ratio | memory ratio |\n| --- | --- | --- | --- | --- | --- |")
    for name, (write, count) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            tiny, *folders = (Path(scratch, size) for size in ("tiny", "small", "large"))
            for folder, size in zip((tiny, *folders), (2, count, 10 * count), strict=True):
                write(folder, size)
            commands = [[sys.executable, __file__, tiny, folder] for folder in folders]
            runs = [[json.loads(subprocess.check_output(command)) for command in commands] for _ in range(REPEATS)]
        (seconds, megabytes), (more_seconds, more_megabytes) = np.median(runs, axis=0)
        print(
            f"| {name} | {count:,} to {10 * count:,} | {seconds:.2f} to {more_seconds:.2f} "
            f"| {megabytes:.0f} to {more_megabytes:.0f} "
            f"| {more_seconds / seconds:.1f} | {more_megabytes / megabytes:.1f} |"
        )


if __name__ == "__main__":
    measure(*sys.argv[1:]) if sys.argv[1:] else main()
