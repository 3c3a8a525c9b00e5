"""Peak memory of loading and running a large model: `python large_models.py [GIGABYTES...]`. Linux only."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import modelport

WIDTH = 4096
RUN = """
import sys, numpy as np, modelport
(y,) = modelport.load(sys.argv[1]).run(np.ones((1, int(sys.argv[2])), np.float32)).values()
np.testing.assert_allclose(y, float(sys.argv[3]), rtol=1e-4)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def write_model(folder: Path, layers: int) -> float:
    """Dense layers that each average and then scale. Gives the output for an input of ones."""
    builder = modelport.SavedModelBuilder()
    y = x = builder.placeholder("x", "float32", [None, WIDTH])
    factors = 1 + np.arange(layers) / 1024
    for index, factor in enumerate(factors):
        kernel = builder.variable(f"kernel_{index}", np.broadcast_to(np.float32(factor / WIDTH), (WIDTH, WIDTH)))
        y = builder.op("Relu", builder.op("MatMul", y, kernel))
    builder.add_signature("serving_default", {"x": x}, {"y": y})
    builder.save(folder)
    return float(factors.prod())


def main() -> None:
    for gigabytes in map(float, sys.argv[1:] or ["1", "2.5"]):
        layers = round(gigabytes * 1e9 / (WIDTH * WIDTH * 4))
        with tempfile.TemporaryDirectory() as scratch:
            expected = write_model(folder := Path(scratch, "model"), layers)
            kilobytes = int(subprocess.check_output([sys.executable, "-c", RUN, folder, str(WIDTH), str(expected)]))
        print(f"{layers * WIDTH * WIDTH * 4 / 1e9:.2f} GB of weights: peak {kilobytes * 1024 / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
