"""Compares layers models with the same models in Keras under `tf.function`, on one thread.

python benchmarks/layers.py [--seconds 5] [CASE...]

Needs the corpus and tf-keras. The two sides take turns, so that a busy machine slows both.
"""

import argparse
import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import modelport

CORPUS = Path(__file__).resolve().parents[2] / "shared" / "corpus"
LEAST_RATIO = 1.5


def keras_twin(path, model):
    """The same config and weights in tf-keras."""
    import tf_keras

    topology = json.loads(path.read_bytes())["modelTopology"]
    twin = tf_keras.models.model_from_json(json.dumps(topology.get("model_config", topology)))
    stored = {without_cell(name): array for name, array in model.weights.items()}
    for weight in twin.weights:
        weight.assign(stored[without_cell(weight.name.removesuffix(":0"))])
    return twin


def without_cell(name):
    """Each process numbers the recurrent cells anew."""
    return tuple(part for part in name.split("/") if "_cell" not in part)


def median_milliseconds(functions, seconds):
    samples = [[] for _ in functions]
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for function, times in zip(functions, samples, strict=True):
            function()  # Brings its weights back into the processor's caches.
            for _ in range(5):
                started = time.perf_counter()
                function()
                times.append(time.perf_counter() - started)
    return [1000 * statistics.median(times) for times in samples]


def measure(case, seconds):
    import tensorflow as tf

    model = modelport.load(case.model, threads=1)
    ((spec,), (x,)) = model.signatures["serving_default"].inputs.values(), case.inputs().values()
    x = x.astype(spec.dtype)
    twin = keras_twin(case.model, model)
    traced, tensor = tf.function(lambda x: twin(x, training=False)), tf.constant(x)
    (ours,) = model.run(x).values()
    np.testing.assert_allclose(ours, traced(tensor).numpy(), atol=1e-4)
    return median_milliseconds([lambda: model.run(x), lambda: traced(tensor).numpy()], seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=["tm-image", "keras2-embedding-bilstm"])
    parser.add_argument("--seconds", type=float, default=5, help="for each model")
    arguments = parser.parse_args()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    sys.path.append(str(CORPUS))
    import tensorflow as tf
    from cases import Case

    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    print(f"{'model':28}{'modelport ms':>14}{'Keras ms':>10}{'ratio':>8}")
    ratios = []
    for name in arguments.cases:
        ours, theirs = measure(Case.at(CORPUS / "cases" / name), arguments.seconds)
        ratios.append(theirs / ours)
        print(f"{name:28}{ours:14.2f}{theirs:10.2f}{ratios[-1]:8.1f}", flush=True)
    return int(min(ratios) < LEAST_RATIO)


if __name__ == "__main__":
    sys.exit(main())
