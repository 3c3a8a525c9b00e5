"""Runs examples together where that gives each the result that it would get alone."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import copy
from typing import TypeAlias

import numpy as np

from modelport.data.inputs import resolve_call
from modelport.data.summary import with_inferred_outputs
from modelport.errors import FetchError, FormatError, ModelportError, UnsupportedError
from modelport.graph.dtypes import FLOAT32, Array, DType
from modelport.graph.ir import Shape, TensorSpec
from modelport.graph.signatures import choose_signature
from modelport.loaded import LoadedModel
from modelport.runtime.batch_axis import Batching, follow_batch_axis
from modelport.runtime.state import keeps_state

Example: TypeAlias = Mapping[str, Array]
RowType: TypeAlias = tuple[tuple[DType, Shape], ...]
"""The dtype and shape of each input of one row."""

MODEL_FAULTS = (FormatError, UnsupportedError, FetchError)
"""These would fail every row alike, so they end the run, unless the model has already shown that it can run."""
MOST_REMEMBERED_SHAPES = 1024


def row_of(outputs: Example, index: int) -> Example:
    return {name: array[index, ...] for name, array in outputs.items()}


class Runner:
    """One way of calling a model, for many examples. It pickles, and is safe to use from many threads.

    Examples run together if the graph shows that they are independent, or if the user says so by giving a batch size.
    """

    def __init__(
        self,
        model: LoadedModel,
        signature: str | None,
        outputs: Sequence[str] | None,
        timeout: float | None,
        *,
        batch_size_given: bool = False,
    ) -> None:
        self._model, self._signature, self._outputs, self._timeout = model, signature, outputs, timeout
        package = model.package
        declared = with_inferred_outputs(package, model.options)[choose_signature(package.signatures, signature)]
        # Names that the model lacks are reported once, here, and not in every row.
        call = resolve_call(package, tuple(declared.inputs), signature, None if outputs is None else tuple(outputs))
        self._request, self._input_specs = call.request, declared.inputs
        self.output_specs: dict[str, TensorSpec | None] = {
            name: declared.outputs.get(name) for name in call.output_names
        }
        inputs = [(spec.dtype or FLOAT32, spec.shape) for spec in declared.inputs.values()]
        self.keeps_state = keeps_state(model.engine, call.request, inputs)
        has_free_batch = all(shape is None or shape[:1] == (None,) for _, shape in inputs)
        self._may_batch = has_free_batch and not self.keeps_state
        self._batchings: dict[RowType, Batching] = {}
        self._has_run = False

        shown = self._batching(tuple((dtype, shape and (shape[0] or 1, *shape[1:])) for dtype, shape in inputs))
        self._batches_any_shape = shown.is_independent or (batch_size_given and False not in shown.first_axis_is_batch)
        # The first axis of these outputs counts something, such as the objects found, so it stays where that is 1.
        self._counting = {
            name
            for (name, spec), is_batch in zip(self.output_specs.items(), shown.first_axis_is_batch, strict=True)
            if spec
            and (spec.shape or ())[:1] == (None,)
            and (is_batch is False or (not is_batch and not has_free_batch))
        }

    def run(self, examples: Sequence[Example]) -> list[Example | ModelportError]:
        """Each example's outputs, without their batch dimension, or what was wrong with it."""
        groups: dict[RowType, list[int]] = {}
        for index, example in enumerate(examples if self._may_batch else ()):
            if example.keys() == self._input_specs.keys() and all(x.shape[:1] == (1,) for x in example.values()):
                groups.setdefault(self._type_of(example), []).append(index)
        results: dict[int, Example] = {}
        for group in groups.values():
            stacked = {name: np.concatenate([examples[index][name] for index in group]) for name in self._input_specs}
            if stacked and (outputs := self.run_batch(stacked)):
                results.update((index, row_of(outputs, place)) for place, index in enumerate(group))
        return [results.get(index) or self._alone(example) for index, example in enumerate(examples)]

    def _type_of(self, example: Example) -> RowType:
        return tuple((spec.dtype or FLOAT32, example[name].shape) for name, spec in self._input_specs.items())

    def _batching(self, row_type: RowType) -> Batching:
        if (batching := self._batchings.get(row_type)) is None:
            if len(self._batchings) >= MOST_REMEMBERED_SHAPES:
                self._batchings.clear()
            engine = self._model.engine
            batching = follow_batch_axis(engine.graph, self._request, row_type, engine.options)
            self._batchings[row_type] = batching
        return batching

    def run_batch(self, inputs: Example) -> Example | None:
        """The outputs for examples that are stacked already, stacked likewise. None if each must run alone."""
        count = len(next(iter(inputs.values())))
        row_type = self._type_of({name: x[:1] for name, x in inputs.items()})
        if not (self._may_batch and count > 1 and (self._batches_any_shape or self._batching(row_type).is_independent)):
            return None
        outputs = self._call(inputs)
        if isinstance(outputs, ModelportError) or any(array.shape[:1] != (count,) for array in outputs.values()):
            return None  # One bad example fails the whole call.
        return {name: array[:, None] if name in self._counting else array for name, array in outputs.items()}

    def _alone(self, example: Example) -> Example | ModelportError:
        outputs = self._call(example)
        return outputs if isinstance(outputs, ModelportError) else self._unbatched(outputs)

    def _unbatched(self, outputs: Example) -> Example:
        return {
            name: array[0, ...] if array.shape[:1] == (1,) and name not in self._counting else array
            for name, array in outputs.items()
        }

    def _call(self, inputs: Example) -> dict[str, Array] | ModelportError:
        try:
            outputs = self._model.run(inputs, self._signature, self._outputs, timeout=self._timeout)
        except ModelportError as error:
            if isinstance(error, MODEL_FAULTS) and not self._has_run:
                raise
            return copy(error)  # Without the traceback, which holds the whole batch.
        self._has_run = True
        return outputs
