"""Write `src/modelport/graph/schemas.json` from the installed TensorFlow's op registry."""

from __future__ import annotations

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from tensorflow.core.framework import op_def_pb2, types_pb2
from tensorflow.python.client import pywrap_tf_session

TARGET = Path(__file__).parents[1] / "src/modelport/graph/schemas.json"
NEVER_SHIPPED = re.compile(
    r"^_|TPU|Dataset|^Collective|^Nccl|^Experimental|^Xla.*(Sparse|Recv|Send|Host|Custom|Launch|Local)"
)


def argument(definition: Any) -> str:
    kind = definition.type_attr or definition.type_list_attr or types_pb2.DataType.Name(definition.type)
    count = f"{definition.number_attr}*" if definition.number_attr else ""
    return f"{definition.name}:{'&' * definition.is_ref}{count}{kind}"


def plain(kind: str, value: Any) -> Any:
    if kind == "string":
        return value.decode()
    if kind == "float":  # The shortest decimal that gives the same float32.
        return float(str(np.float32(value))) if math.isfinite(value) else str(value)
    if kind == "shape":
        return None if value.unknown_rank else [None if d.size < 0 else d.size for d in value.dim]
    return None if kind in ("tensor", "func") else value


def attribute(definition: Any) -> list[Any]:
    if not definition.HasField("default_value"):
        return [definition.type]
    kind = definition.type.removeprefix("list(").removesuffix(")")
    field = {"string": "s", "int": "i", "float": "f", "bool": "b"}.get(kind, kind)
    if kind == definition.type:
        return [kind, plain(kind, getattr(definition.default_value, field))]
    return [definition.type, [plain(kind, item) for item in getattr(definition.default_value.list, field)]]


def main() -> None:
    buffer = pywrap_tf_session.TF_GetAllOpList()
    registry = op_def_pb2.OpList.FromString(pywrap_tf_session.TF_GetBuffer(buffer))
    lines = []
    for op in sorted(registry.op, key=lambda op: op.name):
        if not NEVER_SHIPPED.search(op.name):
            inputs, outputs = map(argument, op.input_arg), map(argument, op.output_arg)
            entry = [list(inputs), list(outputs), {a.name: attribute(a) for a in op.attr}, op.is_stateful]
            lines.append(f'"{op.name}":{json.dumps(entry, separators=(",", ":"))}')
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
