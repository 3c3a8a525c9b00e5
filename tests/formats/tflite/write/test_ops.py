"""Every op's table of cases goes through the writer. Each must be refused, or give TensorFlow's results in LiteRT."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

from modelport import UnsupportedError
from modelport.formats.tflite.write.kernels import KERNELS
from modelport.formats.tflite.write.rules import COMPOSITE
from modelport.formats.tflite.write.writer import write
from support.export_cases import prepare
from support.needs import ROOT
from support.ops import Fed, assert_same

FAMILIES = sorted(path.stem for path in (ROOT / "tests/lowering/ops").glob("test_*.py"))
ROUNDED_OTHERWISE = {
    "Erfc": "it is 1 - erf, which has no relative precision in the tail",
    "FakeQuantWithMinMaxVars": "its cases lie halfway between levels, where XNNPACK's fused products decide otherwise",
    "LRN": "LiteRT keeps a running sum, which one case makes cancel",
}
FAILS_WHEN_RUN = (
    "index out of bounds",
    "only_positive_elements",
    "num_input_elements != num_output",
    "failed to reshape",
)
"""Ignoring bad indices, and a list or a variable whose size changes."""
WITHOUT_PLAIN_CASE = {"Add", "FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3", "RFFT2D"}
"""Their cases all have a type, a further output or a length that is refused. The corpus has them as models do."""


def ordinary(value):
    """XNNPACK does not keep NaN and infinity, and has no sine for very large numbers."""
    if isinstance(value, list):
        return list(map(ordinary, value))
    if not isinstance(value, Fed) or value.array.dtype.kind != "f":
        return value
    return Fed(np.where(np.abs(value.array.astype(float)) < 1e4, value.array, 0.5).astype(value.array.dtype))


def is_within_litert(case):
    """Its kernels fail on empty tensors, and its Python interface garbles a scalar string."""
    members = (x for value in case.arguments.values() for x in (value if isinstance(value, list) else [value]))
    return all(x.array.size and (x.array.ndim or x.array.dtype != object) for x in members if isinstance(x, Fed))


def is_written_and_right(case, path):
    try:
        inputs, expected = prepare(case, path, write=write)
    except UnsupportedError:
        return False
    except ValueError as error:
        assert "Negative dimension size" in str(error)  # TensorFlow builds it only without the shapes.
        return False
    try:
        results = Interpreter(str(path)).get_signature_runner()(
            **{k: x.astype(x.dtype.name) for k, x in inputs.items()}
        )
    except (RuntimeError, ValueError) as error:
        has_empty_result = not all(np.size(wanted) for wanted in expected.values())
        assert has_empty_result or any(words in str(error) for words in FAILS_WHEN_RUN), error
        return False
    for key, wanted in expected.items():
        result = results[key].astype(object) if results[key].dtype.kind == "S" else results[key]
        if result.dtype.kind == "f" and result.shape == np.shape(wanted):
            result = np.where(np.isfinite(wanted), result, wanted)
        assert_same(result, wanted, max(case.tolerance or 0, 2e-5) if result.dtype == np.float32 else case.tolerance)
    return True


@pytest.mark.parametrize("family", FAMILIES)
def test_each_case_is_right_or_refused(family, tmp_path, subtests):
    cases = getattr(import_module(f"lowering.ops.{family}"), "CASES", ())
    cases = [case for case in cases if not case.fails and is_within_litert(case) and str(case) not in ROUNDED_OTHERWISE]
    written = set()
    for index, case in enumerate(cases):
        with subtests.test(f"{case}-{index}"):
            case = replace(case, arguments={key: ordinary(value) for key, value in case.arguments.items()})
            written.update(case.ops if is_written_and_right(case, tmp_path / f"{index}.tflite") else ())
    offered = {op for case in cases if len(case.ops) == 1 for op in case.ops} & (KERNELS.keys() | COMPOSITE.keys())
    assert family == "test_complex" or offered - written <= WITHOUT_PLAIN_CASE
