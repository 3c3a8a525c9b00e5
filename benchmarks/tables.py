"""The CPU time of scoring a CSV table, against a program that reads it with NumPy and calls `run` once."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import modelport

NAMES = [f"x{number}" for number in range(12)]
ROWS, ROUNDS = 50_000, 5
BARE = """
import sys, numpy as np, modelport
table = np.genfromtxt(sys.argv[2], np.float32, delimiter=",", names=True, max_rows=1)
values = np.loadtxt(sys.argv[2], np.float32, delimiter=",", skiprows=1)
inputs = {name: values[:, [index]] for index, name in enumerate(table.dtype.names)}
np.savetxt(sys.argv[3], modelport.load(sys.argv[1]).run(inputs)["y"])
"""


def save_model(path: Path) -> None:
    b, random = modelport.SavedModelBuilder(), np.random.default_rng(0)
    inputs = {name: b.placeholder(name, "float32", [None, 1]) for name in NAMES}
    hidden = b.op("Relu", b.op("ConcatV2", list(inputs.values()), 1) @ random.normal(size=(12, 32)).astype("f"))
    b.add_signature("serving_default", inputs, {"y": hidden @ random.normal(size=(32, 1)).astype("f")})
    b.save(path)


def cost(*command: object) -> tuple[float, float]:
    """CPU seconds and peak megabytes."""
    child = subprocess.Popen([sys.executable, *map(str, command)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MODELPORT_CACHE"] = f"{scratch}/cache"
        save_model(model := Path(scratch, "model"))
        tables = [Path(scratch, f"{count}.csv") for count in (ROWS, 10 * ROWS)]
        lines = "".join(",".join(f"{x:.6f}" for x in row) + "\n" for row in np.random.default_rng(0).random((1000, 12)))
        for table in tables:
            with table.open("w") as file:
                file.writelines([",".join(NAMES) + "\n", *[lines] * (int(table.stem) // 1000)])

        def scoring(table: Path, suffix: str) -> tuple[object, ...]:
            return "-m", "modelport", "run", model, table, "-o", f"{scratch}/out{suffix}", "--overwrite"

        commands = {"bare": ("-c", BARE, model, tables[0], f"{scratch}/bare.txt")}
        commands |= {suffix: scoring(tables[0], suffix) for suffix in (".csv", ".jsonl")}
        rounds = [{name: cost(*command) for name, command in commands.items()} for _ in range(ROUNDS)]
        seconds = {name: statistics.median(each[name][0] for each in rounds) for name in commands}
        for name, own in seconds.items():
            print(f"{name}: {own:.2f} s, {own / seconds['bare']:.2f} times the bare program's")
        peaks = rounds[0][".csv"][1], cost(*scoring(tables[1], ".csv"))[1]
        print("peak: {:.0f} MB, and {:.0f} MB for ten times the rows".format(*peaks))


if __name__ == "__main__":
    main()
