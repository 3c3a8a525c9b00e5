"""Write `docs/ops.md` from the op registry."""

from __future__ import annotations

import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

from modelport.formats.fused_ops import RULES as TFJS_RULES
from modelport.formats.tensorflow.read.legacy import RENAMED
from modelport.graph.passes.frames import FRAME_OPS
from modelport.graph.traits import FILE_OPS, PYTHON_OPS
from modelport.lowering.registry import builtin_ops

TARGET = Path(__file__).parents[1] / "docs/ops.md"
INTRODUCTION = """\
<!-- Written by scripts/generate_op_list.py. Run it after adding an op. -->
# Ops

modelport runs the TensorFlow ops on this page. `modelport inspect MODEL` names any others that a model holds. Such an
op stops only the outputs that need it, and `modelport.register_op` can define it.

An attribute or element type that modelport cannot honour is an error that names it.
`float16` and `bfloat16` are computed in `float32` and then rounded. Axes and permutations must follow from constants
and shapes; sizes, paddings and indices may depend on the data.

## NaN, infinity and bad indices

A value reaches only the outputs that it reaches in TensorFlow, so NaN or -9999 can mark missing data. An index that
TensorFlow rejects is an error, in `run` and in an ONNX export. Two results on such numbers are up to the runtime that
opens an export: whether `MaxPool` passes over a NaN, as TensorFlow and `run` do, and whether an infinity in a
convolution's window stays an infinity or becomes NaN.

## Differences from TensorFlow

| Op | How it compares with TensorFlow |
| --- | --- |
| Stateless random ops, `tf.random.Generator` | The same numbers, from Philox. `StatelessShuffle` has no ONNX export. |
| Stateful random ops | With a seed, the same numbers run after run; an ONNX export has its own. Otherwise fresh ones. |
| `Svd`, `Qr`, `Eig` and their relatives | NumPy computes them. Vectors' signs and `Eig`'s order may differ. |
| `CudnnRNN` | It runs on a CPU. Projections, and dropout between its layers, are refused. |
| `XlaScatter`, `XlaGather`, `XlaConvV2` | Batching dimensions and batch groups are refused. |
| `ResizeBilinear` | The same bits, but enlarging by powers of two may round otherwise. |
| `Sigmoid` | Its smallest results keep their digits, except in swish and recurrent gates: there, to about 1e-7. |
| `Select`, `SelectV2` | A -0.0 from the first choice becomes 0.0. |
| `VALID` pools and convolutions | A too small input of a size unknown before the run is an error, never empty. |"""


def section(title: str, summary: str, names: Iterable[str]) -> str:
    listed = ", ".join(f"`{name}`" for name in sorted(names))
    return "\n\n".join([f"## {title}", textwrap.fill(summary, 120), textwrap.fill(listed, 120)])


def families() -> dict[ModuleType, list[str]]:
    """The public ops, by the module that defines them."""
    found = defaultdict(list)
    for name, entry in builtin_ops().items():
        module = inspect.getmodule(getattr(entry.function, "func", entry.function))
        if module is not None and not name.startswith("_"):
            found[module].append(name)
    return found


def page() -> str:
    sections = []
    for module, names in families().items():
        title = module.__name__.rpartition(".")[2].replace("_", " ").capitalize()
        first_sentence = (module.__doc__ or "").splitlines()[0].partition(". ")[0].rstrip(".")
        sections.append(section(title, f"{first_sentence}.", names))
    registered = {*builtin_ops(), *FRAME_OPS}
    others = [
        section("TensorFlow 1 control flow", "These become If and While.", (op for op in FRAME_OPS if op[0] != "_")),
        section("Older names", "A binary or text GraphDef may still use these.", RENAMED.keys() - registered),
        section("TensorFlow.js", "The reader spells these in the ops above.", TFJS_RULES.keys() - registered),
        section(
            "Refused", "These run Python or touch other files, which a model file may not do.", FILE_OPS | PYTHON_OPS
        ),
    ]
    return "\n\n".join([INTRODUCTION, *sorted(sections), *others]) + "\n"


if __name__ == "__main__":
    TARGET.write_text(page(), encoding="utf-8")
