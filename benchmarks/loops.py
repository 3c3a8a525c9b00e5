"""How the time of an LSTM SavedModel grows with its steps. Linear growth gives a ratio of 10."""

import os
import statistics
import tempfile
import time

os.environ["MODELPORT_CACHE"] = "off"

import numpy as np
import tensorflow as tf
import tf_keras

import modelport

STEPS = (500, 5000)
ROUNDS = 15


def main() -> None:
    network = tf_keras.Sequential([tf_keras.layers.LSTM(64, return_sequences=True, input_shape=(None, 16))])
    inputs = {steps: np.random.default_rng(0).random((1, steps, 16), np.float32) for steps in STEPS}
    seconds: dict[int, list[float]] = {steps: [] for steps in STEPS}
    with tempfile.TemporaryDirectory() as folder:
        tf.saved_model.save(network, folder)
        model = modelport.load(folder, threads=1)
        for x in inputs.values():
            np.testing.assert_allclose(*model.run(x).values(), network(x), atol=1e-5)
        for _ in range(ROUNDS):
            for steps, x in inputs.items():
                start = time.perf_counter()
                model.run(x)
                seconds[steps].append(time.perf_counter() - start)
    short, long = (statistics.median(seconds[steps]) for steps in STEPS)
    print(f"{STEPS[0]} steps: {short * 1000:.1f} ms; {STEPS[1]} steps: {long * 1000:.1f} ms; ratio {long / short:.1f}")


if __name__ == "__main__":
    main()
