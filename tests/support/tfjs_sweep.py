"""Takes every op's table of cases through the TF.js writer, and runs it on the cpu and wasm backends.

    PYTHONPATH=tests python -m support.tfjs_sweep [FAMILY ...]

prints the counts, and each case that fails or is wrong.
"""

import sys
import tempfile
from collections import Counter
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np

from modelport import UnsupportedError
from support.export_cases import prepare
from support.needs import ROOT
from support.ops import Fed, assert_same
from support.tfjs_runner import as_tfjs_holds, job, run_jobs

FAMILIES = sorted(path.stem for path in (ROOT / "tests/lowering/ops").glob("test_*.py"))
BACKENDS = ("cpu", "wasm")
_LARGEST = 1e4


def _ordinary(value):
    """The manual leaves out NaN, infinity and integers that float32 cannot hold."""
    if isinstance(value, list):
        return list(map(_ordinary, value))
    if not isinstance(value, Fed) or value.array.dtype.kind not in "fiu":
        return value
    return Fed(np.where(np.abs(value.array.astype(float)) < _LARGEST, value.array, 1).astype(value.array.dtype))


def _can_be_fed(case):
    """The runner passes neither complex numbers nor bytes that are not text."""
    members = (x for value in case.arguments.values() for x in (value if isinstance(value, list) else [value]))
    arrays = [x.array for x in members if isinstance(x, Fed)]
    texts = (item for array in arrays if array.dtype == object for item in array.flat)
    return all(x.dtype.kind != "c" for x in arrays) and all(x.decode(errors="ignore").encode() == x for x in texts)


def _verdict(case, results, expected):
    if isinstance(results, str):
        return "fails", results
    try:
        for result, wanted in zip(results, expected.values(), strict=True):
            is_half = np.asarray(wanted).dtype.itemsize == 2 and result.dtype.kind == "f"
            wanted = as_tfjs_holds(wanted)
            if result.dtype.kind == "f" and result.shape == wanted.shape:
                result = np.where(np.isfinite(wanted), result, wanted)
            assert_same(
                result,
                wanted,
                max(case.tolerance or 0, 2e-2 if is_half else 1e-4) if wanted.dtype.kind == "f" else None,
            )
    except AssertionError as error:
        return "wrong", " ".join(str(error).split())[:200]
    return "right", ""


def sweep(family, folder):
    """Yield the case, its number, the backend, the verdict and a message."""
    written = []
    for index, case in enumerate(getattr(import_module(f"lowering.ops.{family}"), "CASES", ())):
        if case.fails or not _can_be_fed(case):
            continue
        case = replace(case, arguments={key: _ordinary(value) for key, value in case.arguments.items()})
        try:
            inputs, expected = prepare(case, folder / str(index), echoes=True)
        except UnsupportedError as error:
            yield from ((case, index, backend, "refused", str(error)) for backend in BACKENDS)
        except ValueError as error:
            assert "Negative dimension size" in str(error)  # TensorFlow builds it only without the shapes.
        else:
            if all(np.asarray(x).dtype.kind != "c" for x in expected.values()):
                written.append((case, index, expected, job(folder / str(index), inputs, expected, BACKENDS)))
    for (case, index, expected, _), results in zip(written, run_jobs(folder, [x[-1] for x in written]), strict=True):
        yield from ((case, index, backend, *_verdict(case, results[backend], expected)) for backend in BACKENDS)


if __name__ == "__main__":
    counts = Counter()
    for family in sys.argv[1:] or FAMILIES:
        with tempfile.TemporaryDirectory() as scratch:
            for case, index, backend, verdict, message in sweep(family, Path(scratch)):
                counts[backend, verdict] += 1
                if verdict in ("fails", "wrong"):
                    fed = [
                        f"{x.array.dtype}{list(x.array.shape)}" for x in case.arguments.values() if isinstance(x, Fed)
                    ]
                    print(verdict, backend, f"{family}[{index}]", case, *fed, "|", message.partition("\n")[0])
    print(dict(sorted(counts.items())))
