"""Pairs the inputs and outputs of two signatures, and turns one model's arrays into the other's."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from modelport.data.inputs import dequantized
from modelport.errors import InputError
from modelport.formats.images import image_axes
from modelport.graph.dtypes import FLOAT32, STRING, Array
from modelport.graph.ir import Ref, Shape, Signature, TensorSpec
from modelport.graph.quantization import QuantParams
from modelport.graph.shapes import merged_shape

Specs = Mapping[str, TensorSpec]
TO_CHANNELS_FIRST, TO_CHANNELS_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


class Pairing:
    """Keys of the second signature, by those of the first."""

    def __init__(self, first: Signature, second: Signature) -> None:
        self.first, self.second = first, second
        self.inputs = _paired(first.inputs, second.inputs)
        self.outputs = _paired(first.outputs, second.outputs)
        pairs = ((first.inputs[key], second.inputs[other]) for key, other in self.inputs.items())
        is_whole = len(self.inputs) == len(first.inputs) == len(second.inputs)
        if not is_whole or any(_axes(*pair) is None for pair in pairs):
            raise InputError(
                f"the models' inputs cannot be paired.\n  The first {_spelled(first)}\n  The second {_spelled(second)}"
            )

    def common(self) -> Signature:
        """The first signature, with the sizes that only the second fixes."""

        def narrowed(spec: TensorSpec, other: TensorSpec) -> TensorSpec:
            return replace(spec, shape=merged_shape(spec.shape, _moved(other.shape, _axes(other, spec) or ())))

        inputs = {key: narrowed(spec, self.second.inputs[self.inputs[key]]) for key, spec in self.first.inputs.items()}
        return replace(self.first, inputs=inputs)

    def for_second(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        converted = dict(arrays)
        for key in arrays.keys() & self.inputs.keys():
            array, spec, other = converted.pop(key), self.first.inputs[key], self.second.inputs[self.inputs[key]]
            if spec.dtype != other.dtype or (other.scale and spec.scale and other.scale != spec.scale):
                array = dequantized({key: array}, {key: spec})[key]
                if other.scale and other.dtype is not None:
                    levels = QuantParams(np.array(other.scale, FLOAT32), np.array(other.zero_point))
                    array = levels.quantize(array.astype(FLOAT32), other.dtype)
            converted[self.inputs[key]] = array.transpose(axes) if (axes := _axes(spec, other)) else array
        return converted

    def differences(self) -> Iterator[str]:
        for role, pairs, own, others in (
            ("input", self.inputs, self.first.inputs, self.second.inputs),
            ("output", self.outputs, self.first.outputs, self.second.outputs),
        ):
            for key, other in pairs.items():
                if (key, str(own[key])) != (other, str(others[other])):
                    yield f"The {role} {key!r} ({own[key]}) is {other!r} ({others[other]}) in the second."
            yield from (f"Only the first has the {role} {key!r}." for key in own if key not in pairs)
            yield from (f"Only the second has the {role} {key!r}." for key in others if key not in pairs.values())


def _paired(first: Specs, second: Specs) -> dict[str, str]:
    """By key, by tensor, as the only ones, or by a shape that no other has. Order says nothing across formats."""
    ways: list[Callable[[str, TensorSpec], Hashable]] = [
        lambda key, spec: key,
        lambda key, spec: key.removesuffix("_output").removesuffix(":0").removesuffix("_0"),
        lambda key, spec: Ref.parse(spec.name) if len(first) == len(second) else object(),
        lambda key, spec: len(first) == len(second) == 1 or object(),
        lambda key, spec: spec.shape[1:] if spec.shape and len(first) == len(second) else object(),
    ]
    pairs: dict[str, str] = {}
    for way in ways:
        groups: dict[Hashable, tuple[list[str], list[str]]] = {}
        for side, (specs, taken) in enumerate(((first, pairs.keys()), (second, set(pairs.values())))):
            for key in specs.keys() - taken:
                groups.setdefault(way(key, specs[key]), ([], []))[side].append(key)
        pairs.update((own[0], other[0]) for own, other in groups.values() if len(own) == len(other) == 1)
    return {key: pairs[key] for key in first if key in pairs}


def _axes(spec: TensorSpec, other: TensorSpec) -> tuple[int, ...] | None:
    """The transposition from one input to the other, which is empty if there is none, or None if they do not fit."""
    if (spec.dtype == STRING) != (other.dtype == STRING):
        return None
    moves = {("NHWC", "NCHW"): TO_CHANNELS_FIRST, ("NCHW", "NHWC"): TO_CHANNELS_LAST}
    axes = moves.get((image_axes(spec.shape) or "", image_axes(other.shape) or ""), ())
    shape = _moved(spec.shape, axes)
    if shape is None or other.shape is None:
        return axes
    sizes = zip(shape, other.shape, strict=False)
    return (
        axes if len(shape) == len(other.shape) and all(None in pair or pair[0] == pair[1] for pair in sizes) else None
    )


def _moved(shape: Shape, axes: tuple[int, ...]) -> Shape:
    return tuple(shape[axis] for axis in axes) if shape and axes else shape


def _spelled(signature: Signature) -> str:
    inputs, outputs = (
        ", ".join(f"{key!r} ({spec})" for key, spec in specs.items()) or "nothing"
        for specs in (signature.inputs, signature.outputs)
    )
    return f"takes {inputs}, and gives {outputs}."
