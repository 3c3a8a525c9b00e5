"""Times `diff` on a model of 100 layers with one changed weight, against loading and running both models."""

import os
import statistics
import tempfile
import time
from pathlib import Path

os.environ["MODELPORT_CACHE"] = "off"

import keras
import numpy as np

import modelport

SHAPE, ROUNDS = (32, 32, 16), 5


def seconds(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def load_and_run(*paths):
    for path in paths:
        modelport.load(path).run(np.ones((1, *SHAPE), "f"))


def main():
    layers = [keras.layers.Conv2D(16, 3, padding="same", activation="tanh", name=f"layer{n}") for n in range(100)]
    model = keras.Sequential([keras.Input(SHAPE), *layers])
    with tempfile.TemporaryDirectory() as folder:
        for stem in "ab":
            model.save(Path(folder, f"{stem}.keras"))
            model.export(Path(folder, f"{stem}.savedmodel"), verbose=False)
            layers[57].kernel.assign(layers[57].kernel * 1.1)
        for kind in ("keras", "savedmodel"):
            paths = [Path(folder, f"{stem}.{kind}") for stem in "ab"]
            print(modelport.diff(*paths))
            ratios = [seconds(modelport.diff, *paths) / seconds(load_and_run, *paths) for _ in range(ROUNDS)]
            print(f"{kind}: {statistics.median(ratios):.1f} times the time of loading and running both\n")


if __name__ == "__main__":
    main()
