"""`diff` says whether two models are the same, and where they part."""

from __future__ import annotations

import os
from typing import Any

from modelport.data.comparison import TOLERANCE
from modelport.data.input_files import FileOptions
from modelport.data.inputs import from_table
from modelport.data.paths import as_path
from modelport.model import Model, ModelSource, load, unwrap
from modelport.tasks.diff.given import read_runs
from modelport.tasks.diff.models import compare_models
from modelport.tasks.diff.report import DiffReport

__all__ = ["DiffReport", "diff"]


def diff(
    a: Model | ModelSource,
    b: Model | ModelSource,
    inputs: Any = None,
    *,
    signature: str | None = None,
    tolerance: float = TOLERANCE,
) -> DiffReport:
    """Compare two models of any formats that run: their signatures, their weights and their outputs.

    - `a`, `b`: a `Model`, or whatever `load` takes. Neither's state changes.
    - `inputs`: what `a.run` takes, a list of such mappings, or the path of a file or folder. By default, seeded noise.
    - `signature`: the one signature to compare. By default it is every one that both have.
    - `tolerance`: the share of an array's largest magnitude by which its floats may differ.
    """
    first, second = (unwrap(x if isinstance(x, Model) else load(x)) for x in (a, b))
    runs = None
    if inputs is not None:
        reader = first.reader(signature if signature in first.signatures else None, FileOptions())
        if isinstance(inputs, str | os.PathLike):
            runs = read_runs(reader, as_path(inputs))
        else:
            is_many = isinstance(inputs, list) and inputs and all(isinstance(each, dict) for each in inputs)
            given = [from_table(first.package, inputs, signature) if hasattr(inputs, "columns") else inputs]
            runs = (
                x if hasattr(x, "keys") and not hasattr(x, "columns") else {reader.only_input("ARRAY"): x}
                for x in (inputs if is_many else given)
            )
    return compare_models(first, second, runs, signature, tolerance)
