"""Running the command, and small models to run it on."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
from click.testing import CliRunner

import modelport
from modelport.cli import main
from modelport.formats.custom_layers import registered_layers
from modelport.lowering.custom import registered_ops
from support.needs import ROOT
from support.tfjs_files import FLOAT, node, placeholder, write_graph

EXAMPLE = ROOT / "examples" / "shapes"
SAMPLE = ROOT / "examples" / "star.png"
STRING = {"type": "DT_STRING"}
COMMAND = [sys.executable, "-m", "modelport"]


def invoke(*arguments, code=0):
    """Run the command in this process. Anything that would end in a traceback is raised."""
    with mock.patch.dict(registered_ops), mock.patch.dict(registered_layers):  # A plugin must not outlast its command.
        result = CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def load_internal(source, **options):
    """As `load`, but gives the object that the fronts work with."""
    return modelport.load(source, **options)._loaded


def spawn(*arguments, **options):
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **options)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def identity_model(folder, *shape, dtype=FLOAT, **top_level):
    """y = x, which shows what the model was fed. A size of -1 is free."""
    write_graph(folder, [placeholder("x", *shape, dtype=dtype), node("y", "Identity", "x")], **top_level)
    return folder


def scaling_model(folder, factor, *shape):
    """y = factor * x."""
    nodes = [placeholder("x", *shape), node("y", "Mul", "x", "factor")]
    write_graph(folder, nodes, {"factor": np.array(factor, np.float32)})
    return folder


def table_model(folder):
    """cost = price * count, and the name as it came."""
    nodes = [
        placeholder("price", -1, 1),
        placeholder("count", -1, 1),
        placeholder("name", -1, dtype=STRING),
        node("cost", "Mul", "price", "count"),
        node("echo", "Identity", "name"),
    ]
    write_graph(folder, nodes)
    return folder
