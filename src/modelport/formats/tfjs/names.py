"""Names that TF.js models use."""

MODEL_FILE = "model.json"
GRAPH, LAYERS, WEIGHTS = "tfjs-graph", "tfjs-layers", "tfjs-weights"
"""The values of `model.format`."""
LABELS_KEY, PREPARATION_KEY = "labels", "modelportPreparation"
"""The key of the class names in `userDefinedMetadata`."""


def usual_weight_files(model: str) -> list[str]:
    """Where the weights of a JSON file that names no file may be."""
    stem = model.removesuffix(".json")
    return [f"{stem}.weights.bin", f"{stem}.bin", "weights.bin"]
