"""One run of each signature on made-up inputs."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from modelport.checking.report import Findings, cause_and_remedy
from modelport.engine.options import EngineOptions
from modelport.errors import LimitError, ModelportError, UnsupportedError, listing
from modelport.formats.package import Package
from modelport.graph.dtypes import FLOAT32, STRING, Array, as_strings, is_float
from modelport.graph.ir import Graph, Node, Signature, TensorSpec
from modelport.graph.weights import Weight
from modelport.limits import MIB
from modelport.model import Model
from modelport.ops.example_messages import serialize_example

_GUESSED_SIZES = (64, 1, 224)
"""For a free dimension other than the first, tried in turn: most networks take the first."""
_MOST_VALUES = 64 * MIB
_MOST_FEATURE_VALUES = MIB
_USE_REAL_INPUTS = "The made-up inputs may be the cause: try `modelport run` with real ones."


def try_signatures(
    package: Package, names: Sequence[str], options: EngineOptions, timeout: float | None, findings: Findings
) -> list[str]:
    """Gives the signatures that ran. A failure is an error only where the inputs cannot be its cause."""
    assert package.graph is not None
    model, text = Model(package, options), _example(package.graph)
    return [name for name in names if _try(model, name, text, timeout, findings)]


def _try(model: Model, name: str, text: bytes, timeout: float | None, findings: Findings) -> bool:
    signature, place = model.signatures[name], f"signature {name!r}"
    if not signature.outputs:
        return False
    specs = signature.inputs.values()
    is_sized = all(spec.shape is not None and None not in spec.shape[1:] for spec in specs)
    failure: ModelportError | None = None
    for size in _GUESSED_SIZES[: 1 if is_sized else None]:
        if sum(math.prod(_shape(spec, size)) for spec in specs) > _MOST_VALUES:
            continue
        try:
            outputs = model.run(_inputs(signature, size, text), name, timeout=timeout)
        except (LimitError, UnsupportedError) as error:
            failure = error
            break
        except ModelportError as error:
            failure = failure or error
            continue
        if bad := [key for key, array in outputs.items() if is_float(array.dtype) and not np.isfinite(array).all()]:
            findings.warning(place, f"a trial run gave NaN or infinity in {listing(bad)}", _USE_REAL_INPUTS)
        return True
    if failure is None:
        findings.warning(place, "its inputs are too large for a trial run", "Try `modelport run` with real inputs.")
        return False
    cause, remedy = cause_and_remedy(failure)
    any_input_fits = is_sized and all(spec.dtype is not None and is_float(spec.dtype) for spec in specs)
    if isinstance(failure, UnsupportedError) or (any_input_fits and not isinstance(failure, LimitError)):
        findings.error(place, f"a trial run failed: {cause}", remedy)
    else:
        findings.warning(place, f"a trial run failed: {cause}", _USE_REAL_INPUTS)
    return False


def _shape(spec: TensorSpec, guess: int) -> tuple[int, ...]:
    if spec.shape is None:
        return ()
    return tuple((guess if axis else 1) if size is None else size for axis, size in enumerate(spec.shape))


def _inputs(signature: Signature, guess: int, text: bytes) -> dict[str, Array]:
    random = np.random.default_rng(0)

    def made_up(spec: TensorSpec) -> Array:
        dtype, shape = FLOAT32 if spec.dtype is None else spec.dtype, _shape(spec, guess)
        if is_float(dtype):
            return np.asarray(random.random(shape, np.float32), dtype)
        if dtype == STRING:
            return np.broadcast_to(as_strings(text), shape)
        # 1 is a valid size, length and index.
        return np.ones(shape, dtype) if dtype.kind in "iuc" else np.zeros(shape, dtype)

    return {key: made_up(spec) for key, spec in signature.inputs.items()}


def _example(graph: Graph) -> bytes:
    """What string inputs get: a tf.Example with every feature of fixed size that the graph parses, or else nothing."""
    features, room = {}, _MOST_FEATURE_VALUES
    for nodes in (graph.nodes, *(function.nodes for function in graph.functions.values())):
        for node in nodes.values():
            if node.op in ("ParseExample", "ParseExampleV2"):
                dtypes, shapes = node.attrs.get("Tdense", ()), node.attrs.get("dense_shapes", ())
                for key, dtype, shape in zip(_dense_keys(node, nodes, len(dtypes)), dtypes, shapes, strict=False):
                    if shape is not None and None not in shape and 0 <= (size := math.prod(shape)) <= room:
                        features[key] = [b"" if dtype == STRING else 1.0 if is_float(dtype) else 1] * size
                        room -= size
    return serialize_example(features) if features else b""


def _dense_keys(node: Node, nodes: Mapping[str, Node], count: int) -> list[str]:
    """V2 takes them as one vector. The first version takes one input each, before as many defaults."""
    refs = node.inputs[3:4] if node.op == "ParseExampleV2" else node.inputs[-2 * count : -count]
    values = (nodes[ref.node].attrs.get("value", ()) for ref in refs)
    arrays = (value.read() if isinstance(value, Weight) else np.asarray(value) for value in values)
    return [key.decode(errors="replace") for array in arrays if array.dtype == STRING for key in array.flat]
