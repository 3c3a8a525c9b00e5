"""No op's case may come out wrong in TF.js, on the cpu or the wasm backend, beyond what the manual lists."""

import numpy as np
import pytest

from support.ops import Fed
from support.tfjs_sweep import FAMILIES, sweep

IN_FLOAT32 = {"Acos", "Acosh", "Atanh", "Bucketize", "Where"}
"""Their float64 cases tell apart numbers that float32 does not."""
ROUNDED_OTHERWISE = {
    "Erf": "it is a polynomial that gives 1e-9 at zero",
    "Erfc": "it is 1 - erf, which has no relative precision in the tail",
    "FakeQuantWithMinMaxVars": "its cases lie halfway between levels",
    "Log1p": "wasm adds the one first",
    "Sin": "wasm gives zero for tiny angles",
}
FAILS_WHEN_RUN = {
    *("BlockLSTM", "DynamicPartition", "Reshape", "StridedSlice"),  # On empty tensors.
    *("TensorArrayV3", "TensorArrayWriteV3", "TensorListConcatV2", "TensorListGetItem", "TensorListScatterV2"),
    *("BatchMatMulV3", "MatMul", "MaxPool", "XlaDotV2"),  # On integers in wasm.
    *("RaggedTensorToTensor", "SparseToDense"),  # On strings in wasm.
    "TensorScatterAdd",
}


def is_known(case):
    fed = [x.array for x in case.arguments.values() if isinstance(x, Fed)]
    return (
        str(case) in ROUNDED_OTHERWISE
        or (str(case) in IN_FLOAT32 and fed[0].dtype == np.float64)
        or (str(case) == "Pow" and fed[0].dtype.kind == "i")  # Its results pass the limits of int32.
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_no_case_is_wrong(family, tmp_path):
    faults = [
        (f"{case}-{index}", backend, message)
        for case, index, backend, verdict, message in sweep(family, tmp_path)
        if (verdict == "wrong" and not is_known(case)) or (verdict == "fails" and str(case) not in FAILS_WHEN_RUN)
    ]
    assert faults == []
