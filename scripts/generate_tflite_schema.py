"""Write `src/modelport/formats/tflite/schema.json` from the Python code that flatc generated for TFLite's schemas.

The model's schema comes from the installed ai-edge-litert. The metadata's is in MediaPipe's wheel, as
`mediapipe/tasks/metadata/metadata_schema_py_generated.py`. Without its path, that part of the table stays as it is.
"""

from __future__ import annotations

import argparse
import ast
import json
import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

TARGET = Path(__file__).parents[1] / "src/modelport/formats/tflite/schema.json"

# The generated code does not say which enum a field holds. A key is a field, or `Table.field`.
ENUM_FIELDS = {
    "ActivationFunctionType": "fused_activation_function",
    "AssociatedFileType": "AssociatedFile.type",
    "BoundingBoxType": "BoundingBoxProperties.type",
    "BuiltinOperator": "builtin_code",
    "ColorSpaceType": "color_space",
    "CombinerType": "combiner",
    "CoordinateType": "coordinate_type",
    "CustomOptionsFormat": "custom_options_format composite_attributes_format",
    "DimensionType": "DimensionMetadata.format",
    "FullyConnectedOptionsWeightsFormat": "weights_format",
    "LSHProjectionType": "LSHProjectionOptions.type",
    "LSTMKernelType": "kernel_type",
    "MirrorPadMode": "MirrorPadOptions.mode",
    "Padding": "padding",
    "ScoreTransformationType": "score_transformation",
    "TensorType": "Tensor.type VariantSubType.type quantized_bias_type in_data_type out_data_type output_type out_type "
    "idx_out_type key_dtype value_dtype",
}
ENUM_OF = {field: enum for enum, fields in ENUM_FIELDS.items() for field in fields.split()}


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=Options)(?=2)", "_", name).lower()


def pointed_at(getter: str) -> str:
    """The type behind an offset, from the source of the method that reads it."""
    if made := re.search(r"obj = (\w+)\((\w?)", getter):
        kind = "union" if made[2] else made[1]
    elif number := re.search(r"Get\(flatbuffers\.number_types\.(\w+)Flags", getter):
        kind = number[1].lower()
    else:
        kind = "string"
    return f"[{kind}]" if "_tab.Vector(" in getter else kind


def table(definition: ast.ClassDef, source: str) -> dict[str, list[Any]]:
    """Each field as [slot, type], and for a scalar also its default and perhaps its enum."""
    name = definition.name
    getters = {method.name: ast.unparse(method) for method in definition.body if isinstance(method, ast.FunctionDef)}
    adders = re.findall(rf"^def {name}Add(\w+)\(.*\s+builder\.Prepend(\w+)Slot\((\d+), .*, (\S+)\)$", source, re.M)
    fields: dict[str, list[Any]] = {}
    for method, kind, slot, default in adders:
        field = snake_case(method)
        if kind != "UOffsetTRelative":
            value = ast.literal_eval(default)
            fields[field] = [int(slot), kind.lower(), bool(value) if kind == "Bool" else value]
            if enum := ENUM_OF.get(f"{name}.{field}", ENUM_OF.get(field)):
                fields[field].append(enum)
            continue
        fields[field] = [int(slot), pointed_at(getters[method])]
        if fields[field][1] == "union":  # The field before it says which table it is.
            union = re.search(rf"(\w+)Creator\([\w.]+, \w+\.{method}\(\)\)", source)
            assert union, f"{name}.{field}"
            fields[f"{field}_type"].append(union[1])
    return fields


def schema(path: Path) -> dict[str, Any]:
    source = path.read_text()
    enums, tables = {}, {}
    for definition in ast.parse(source).body:
        if not isinstance(definition, ast.ClassDef):
            continue
        if all(isinstance(line, ast.Assign) for line in definition.body):
            members = {ast.literal_eval(line.value): line.targets[0].id for line in definition.body}
            enums[definition.name] = [members[number] for number in range(len(members))]
        elif f"def {definition.name}Start(" in source:
            tables[definition.name] = table(definition, source)
    return {"enums": enums, "tables": tables}


def as_lines(value: Any, depth: int) -> str:
    """JSON with one line for each enum and each table."""
    if not depth:
        return json.dumps(value, separators=(",", ":"))
    return "{\n" + ",\n".join(f'"{key}":{as_lines(member, depth - 1)}' for key, member in value.items()) + "\n}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("metadata", nargs="?", type=Path, help="the path of metadata_schema_py_generated.py")
    path = parser.parse_args().metadata
    model = schema(Path(find_spec("ai_edge_litert.schema_py_generated").origin))
    metadata = schema(path) if path else json.loads(TARGET.read_bytes())["metadata"]
    TARGET.write_text(as_lines({"model": model, "metadata": metadata}, 3) + "\n")


if __name__ == "__main__":
    main()
