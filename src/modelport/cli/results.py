"""Shows or saves the answer of one run."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from modelport.cli.terminal import note, print_json, print_table, say
from modelport.data.answers.answer import Answer, answer_as_json, answer_rows, kind_of, names_classes
from modelport.data.answers.interpreter import Interpreter
from modelport.data.json_arrays import to_json
from modelport.errors import InputError
from modelport.formats.npz.writer import write_arrays
from modelport.graph.dtypes import STRING, Array, name_of
from modelport.graph.ir import shape_text
from modelport.storage.output import atomic_output

if TYPE_CHECKING:
    from PIL.Image import Image

    from modelport.runtime.profiling import Timing

MOST_NODES_SHOWN = 20
MOST_VALUES_SHOWN = 32
MOST_EXAMPLES_SHOWN = 8
LONGEST_STRING_SHOWN = 200


def print_answer(answer: Answer, interpreter: Interpreter, top: int, windows: int) -> None:
    if kind_of(answer) not in ("classes", "tensors"):
        print_table(answer_rows(answer, top), right={1})
    elif answer.classes and windows:
        say("Over the whole sound:")
        print_table(answer_rows(answer, top), right={1}, indent=2)
    else:
        for position, (name, array) in enumerate(answer.outputs.items()):
            if position:
                say()
            say(f"{name}: {name_of(array.dtype)} {shape_text(array.shape)}")
            if not _print_classes(name, answer.outputs, interpreter, top):
                _print_values(array)


def print_comparison(answers: Mapping[str, Answer], top: int, *, as_json: bool) -> None:
    """Print the answers side by side, each under the range that gave it."""
    if as_json:
        print_json({name: _document(answer, top) for name, answer in answers.items()})
        return
    columns = [
        [f"{name}: {_statistics(array)}" for name, array in answer.outputs.items()]
        if kind_of(answer) == "tensors"
        else [" ".join(row[1::-1]) for row in answer_rows(answer, top)]
        for answer in answers.values()
    ]
    print_table(zip_longest(*columns, fillvalue=""), header=[f"--range {name}" for name in answers])


def _print_classes(name: str, outputs: Mapping[str, Array], interpreter: Interpreter, top: int) -> bool:
    """Print the best classes of each example, if this output is a classifier's."""
    array = outputs[name]
    examples = [outputs]
    if array.ndim == 2 and len(array) > 1:
        batched = {key: value for key, value in outputs.items() if value.shape[:1] == array.shape[:1]}
        shown = range(min(len(array), MOST_EXAMPLES_SHOWN))
        examples = [{key: value[index] for key, value in batched.items()} for index in shown]
    found = [scores for example in examples if (scores := interpreter.scores(name, example))]
    if len(found) < len(examples):
        return False
    for index, scores in enumerate(found):
        if len(examples) > 1:
            say(f"  example {index}")
        print_table(scores.rows(top), right={1}, indent=4 if len(examples) > 1 else 2)
    if 1 < len(examples) < len(array):
        say(f"  and {len(array) - len(examples):,} more examples")
    return True


def _print_values(array: Array) -> None:
    if array.dtype == STRING:
        for item in array.reshape(-1)[:MOST_EXAMPLES_SHOWN]:
            text = item[:LONGEST_STRING_SHOWN].decode(errors="backslashreplace")
            say(f'  "{text}"' + (f" ... ({len(item):,} bytes)" if len(item) > LONGEST_STRING_SHOWN else ""))
        if array.size > MOST_EXAMPLES_SHOWN:
            say(f"  and {array.size - MOST_EXAMPLES_SHOWN:,} more")
    elif array.size <= MOST_VALUES_SHOWN:
        for line in np.array2string(array, separator=", ", max_line_width=98, precision=6).splitlines():
            say(f"  {line}")
    else:
        say(f"  {_statistics(array)}")


def _statistics(array: Array) -> str:
    if array.dtype == STRING or not array.size:
        return f"{name_of(array.dtype)} {shape_text(array.shape)}"
    numbers = np.abs(array) if array.dtype.kind == "c" else array
    finite = numbers[np.isfinite(numbers)].astype(np.float64)
    parts = [f"min {finite.min():.6g}, mean {finite.mean():.6g}, max {finite.max():.6g}"] if finite.size else []
    parts += [f"{array.size - finite.size:,} NaN or infinite"] if finite.size < array.size else []
    return "magnitudes: " * (array.dtype.kind == "c") + ", ".join(parts)


def print_profile(timings: Sequence[Timing]) -> None:
    total = sum(timing.seconds for timing in timings)
    rows: list[Sequence[object]] = []
    for timing in timings[:MOST_NODES_SHOWN]:
        share = timing.seconds / total if total else 0
        rows.append(
            (f"{1000 * timing.seconds:.3f}", f"{share:.1%}", timing.calls, ", ".join(timing.kernels), timing.node)
        )
    note("")
    print_table(rows, header=("ms", "Share", "Calls", "Runs as", "Node"), right={0, 1, 2}, err=True)
    note(f"{1000 * total:.3f} ms in {len(timings):,} nodes. Fused ops count under the node that does most of the work.")


def _document(answer: Answer, top: int) -> dict[str, Any]:
    """The outputs by name, and under `answer` what they stand for, where that says more than their positions do."""
    document = {name: to_json(array) for name, array in answer.outputs.items()}
    if names_classes(answer) or kind_of(answer) not in ("classes", "tensors"):
        document.setdefault("answer", answer_as_json(answer, top))
    return document


def as_json(answer: Answer, top: int) -> str:
    return json.dumps(_document(answer, top))


def save_answer(answer: Answer, top: int, destination: Path, overwrite: bool) -> None:
    """Write JSON or .npz, as the suffix says."""
    with atomic_output(destination, is_folder=False, overwrite=overwrite) as path:
        if path.suffix.lower() == ".json":
            path.write_text(as_json(answer, top) + "\n", "utf-8")
        else:
            write_arrays(answer.outputs.items(), path)


def picture_of(answer: Answer) -> Image:
    if answer.image is None:
        shapes = ", ".join(f"{name!r} {shape_text(array.shape)}" for name, array in answer.outputs.items())
        raise InputError(
            f"there is nothing to draw: no boxes, keypoints, mask or picture of a photo are known in {shapes}",
            remedy="If the outputs are one of these, say which with --decode.",
        )
    return answer.image


def save_picture(image: Image, destination: Path, overwrite: bool) -> None:
    with atomic_output(destination, is_folder=False, overwrite=overwrite) as path:
        (image.convert("RGB") if path.suffix.lower() in (".jpg", ".jpeg") else image).save(path, quality=95)
