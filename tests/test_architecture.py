"""The rules of docs/architecture.md that the table of layers in pyproject.toml cannot state."""

import ast
from collections import Counter
from graphlib import TopologicalSorter

import pytest

from modelport.formats.table import FORMATS
from support.needs import ROOT

SOURCE = ROOT / "src"
TREES = {
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in SOURCE.rglob("*.py")
}
USERS_OF_A_FORMAT = {
    "keras": ("formats.tfjs.read",),  # A TF.js layers model is a Keras config.
    "npz": ("cli.results",),  # `run -o` writes arrays.
    "saft": ("langid",),  # The language identifier is that format's own runtime.
    "tensorflow": ("tasks.savedmodel_builder", "formats.tflite.read.foreign_ops"),  # A Flex op holds a NodeDef.
    "tfjs": ("formats.tensorflow.read.frozen",),  # Before 1.0, TF.js kept its graph in a GraphDef.
}
LIBRARY_NAMES = {"modelport.runtime.cache": "onnx", "modelport.formats.keras.dialect": "tfjs-layers"}
"""Where a library of the same name is meant."""


def imports(module):
    """All that it imports, inside functions and for annotations too."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (n if (n := f"{node.module}.{alias.name}") in TREES else node.module for alias in node.names)


def is_within(module, *packages):
    return f"{module}.".startswith(tuple(f"modelport.{package}." for package in packages))


def test_no_imports_form_a_circle():
    order = TopologicalSorter({module: set(imports(module)) & TREES.keys() - {module} for module in TREES})
    assert len(list(order.static_order())) == len(TREES)


def test_only_one_folder_imports_onnx_runtime():
    users = [module for module in TREES if any(name.startswith("onnxruntime") for name in imports(module))]
    assert users and all(is_within(module, "runtime.ort") for module in users)


@pytest.mark.parametrize("format", FORMATS, ids=lambda format: format.name)
def test_a_format_is_named_only_in_its_folder_and_in_the_table(format):
    folder = type(format).__module__.split(".")[2]
    allowed = (f"formats.{folder}", "formats.table", *USERS_OF_A_FORMAT.get(folder, ()))
    for module in (module for module in TREES if not is_within(module, *allowed)):
        assert not [name for name in imports(module) if is_within(name, f"formats.{folder}")], module
        texts = {node.value for node in ast.walk(TREES[module]) if isinstance(node, ast.Constant)}
        texts.discard(LIBRARY_NAMES.get(module))
        assert texts.isdisjoint({format.name, *format.variants}), module


def test_no_two_classes_share_a_name():
    names = Counter(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_each_folder_of_tests_mirrors_one_of_the_source():
    folders = {path.parent.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")}
    assert [folder for folder in folders if not (SOURCE / "modelport" / folder).is_dir()] == []
