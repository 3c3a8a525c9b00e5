"""Sample inputs for a model that nobody has given any: for trial runs, and for comparing two models."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from modelport.data.sample_files import sample_file
from modelport.formats.images import image_sizes
from modelport.graph.dtypes import FLOAT32, STRING, Array, as_strings, is_float
from modelport.graph.ir import Graph, Node, Shape, Signature, TensorSpec
from modelport.graph.weights import Weight
from modelport.limits import MIB
from modelport.lowering.numpy_kernels.example_messages import serialize_example

GUESSED_SIZES = (64, 1, 224)
"""The sizes that are tried in turn for a free dimension other than the batch. Most networks take the first."""
GUESSED_SHAPES = ((None,), (None, None, None, 3), (None, None, None, 1), (None, None), (None, None, 3))
"""The shapes that are tried in turn for an input of unknown rank, after a scalar."""
MOST_VALUES = 64 * MIB
_MOST_FEATURE_VALUES = MIB


def candidate_inputs(graph: Graph, signature: Signature, *, varied: bool = False) -> Iterator[dict[str, Array]]:
    """Sample inputs for `signature`, the likeliest to fit first. Those too large to hold are left out.

    With `varied`, each shape is first tried with random integers and real words. These bring out more of a model's
    arithmetic, which suits a comparison, but the model is likelier to refuse them.
    """
    record = sample_record(graph, sample_file(graph))
    for guess, size in _guesses(signature):
        if sum(math.prod(guessed_shape(spec, size)) for spec in guess.inputs.values()) <= MOST_VALUES:
            if varied:
                yield sample_inputs(guess, size, record or b"some words to look up", varied=True)
            yield sample_inputs(guess, size, record)


def is_sized(signature: Signature) -> bool:
    """Whether the inputs declare every size but the batch's, so that a sample's shape involves no guess."""
    return all(spec.shape is not None and None not in spec.shape[1:] for spec in signature.inputs.values())


def _guesses(signature: Signature) -> Iterator[tuple[Signature, int]]:
    yield from ((signature, size) for size in GUESSED_SIZES[: 1 if is_sized(signature) else None])
    if rankless := {key: spec for key, spec in signature.inputs.items() if spec.shape is None}:
        for shape in GUESSED_SHAPES:
            shaped = {key: replace(spec, shape=shape) for key, spec in rankless.items()}
            yield replace(signature, inputs={**signature.inputs, **shaped}), GUESSED_SIZES[0]


def guessed_shape(spec: TensorSpec, guess: int) -> tuple[int, ...]:
    """A batch of one, with `guess` for each other free dimension."""
    return tuple((guess if axis else 1) if size is None else size for axis, size in enumerate(spec.shape or ()))


def example_shape(shape: Shape) -> tuple[int, ...]:
    """The one best guess, for where there is no second try. Its images survive the strides of most networks."""
    if shape is None:
        return (1,)
    if "C" in (sizes := image_sizes(shape)):
        usual = {"N": 1, "H": 256, "W": 256, "C": 3}
        return tuple(usual[axis] if size is None else size for axis, size in sizes.items())
    return guessed_shape(TensorSpec("", None, shape), 32)


def sample_inputs(signature: Signature, guess: int, text: bytes, *, varied: bool = False) -> dict[str, Array]:
    """One seeded array for each input. Strings hold `text`, and integers are random only if `varied`."""
    random = np.random.default_rng(0)

    def sample(spec: TensorSpec) -> Array:
        dtype, shape = FLOAT32 if spec.dtype is None else spec.dtype, guessed_shape(spec, guess)
        if is_float(dtype):
            return np.asarray(random.random(shape, np.float32), dtype)
        if dtype == STRING:
            return np.broadcast_to(as_strings(text), shape)
        if varied and dtype.kind in "iu" and len(shape) > 1:
            are_pixels = dtype == np.uint8 or image_sizes(spec.shape).get("C")
            return random.integers(0, 128 if are_pixels else 4, shape).astype(dtype)
        # 1 is a valid size, length and index.
        return np.ones(shape, dtype) if dtype.kind in "iuc" else np.zeros(shape, dtype)

    return {key: sample(spec) for key, spec in signature.inputs.items()}


def sample_record(graph: Graph, text: bytes = b"") -> bytes:
    """What string inputs get: a tf.Example with every feature of fixed size that the graph parses, or else `text`."""
    features, room = {}, _MOST_FEATURE_VALUES
    for nodes in (graph.nodes, *(function.nodes for function in graph.functions.values())):
        for node in nodes.values():
            if node.op in ("ParseExample", "ParseExampleV2"):
                dtypes, shapes = node.attrs.get("Tdense", ()), node.attrs.get("dense_shapes", ())
                for key, dtype, shape in zip(_dense_keys(node, nodes, len(dtypes)), dtypes, shapes, strict=False):
                    if shape is not None and None not in shape and 0 <= (size := math.prod(shape)) <= room:
                        features[key] = [text if dtype == STRING else 1.0 if is_float(dtype) else 1] * size
                        room -= size
    return serialize_example(features) if features else text


def _dense_keys(node: Node, nodes: Mapping[str, Node], count: int) -> list[str]:
    """V2 takes them as one vector. The first version takes one input each, before as many defaults."""
    refs = node.inputs[3:4] if node.op == "ParseExampleV2" else node.inputs[-2 * count : -count]
    values = (nodes[ref.node].attrs.get("value", ()) for ref in refs)
    arrays = (value.read() if isinstance(value, Weight) else np.asarray(value) for value in values)
    return [key.decode(errors="replace") for array in arrays if array.dtype == STRING for key in array.flat]
