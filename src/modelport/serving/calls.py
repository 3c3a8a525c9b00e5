"""TensorFlow Serving's predict, classify and regress calls on arrays, which both protocols share."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from modelport.data.inputs import as_input
from modelport.errors import InputError, ModelportError, listing
from modelport.graph.dtypes import STRING, Array, is_float, name_of
from modelport.graph.ir import Signature, shape_text
from modelport.graph.signatures import choose_signature
from modelport.serving.loading import Served

MOST_CONTEXT_BYTES = 2**28
"""The limit on all the copies of a request's context, so that a small body cannot ask for any amount of memory."""

Arrays: TypeAlias = dict[str, Array]
Outputs: TypeAlias = tuple[str, ...] | None


class Servable(NamedTuple):
    """The version that one request is for, and the way in which its runs are made."""

    served: Served
    run: Callable[[Arrays, str, Outputs], Arrays]
    most_bytes: int
    """The limit on what the request unpacks to."""


class Call:
    """One signature, as a request names it."""

    def __init__(self, servable: Servable, signature_name: str) -> None:
        self._servable = servable
        self.signature_name = choose_signature(servable.served.signatures, signature_name or None)
        self.signature = servable.served.signatures[self.signature_name]

    def predict(self, inputs: Arrays, outputs: Outputs = None) -> Arrays:
        try:
            return self._servable.run(inputs, self.signature_name, outputs)
        except ModelportError:
            # A SavedModel's shapes are not checked beforehand, but a wrong one is the likeliest cause.
            for name, spec in self.signature.inputs.items():
                as_input(name, spec, inputs[name])
            raise

    def classify(self, examples: Sequence[bytes], context: bytes) -> tuple[Array, Array]:
        """A row of labels and one of scores for each example."""
        outputs = self._run_examples(examples, context, "classify")
        shape = next(iter(outputs.values())).shape
        for name, array in outputs.items():
            has_right_type = array.dtype == STRING if name == "classes" else is_float(array.dtype)
            if array.ndim != 2 or len(array) != len(examples) or not has_right_type or array.shape != shape:
                raise _wrong_output(name, array, f"a row of {name} for each of the {len(examples)} examples")
        return outputs.get("classes", np.full(shape, b"", object)), outputs.get("scores", np.zeros(shape))

    def regress(self, examples: Sequence[bytes], context: bytes) -> Array:
        values, count = self._run_examples(examples, context, "regress")["outputs"], len(examples)
        if values.shape not in ((count,), (count, 1)) or not is_float(values.dtype):
            raise _wrong_output("outputs", values, f"one float for each of the {count} examples")
        return values.reshape(-1)

    def require_method(self, method: str) -> tuple[str, ...]:
        """The outputs that `method` reads."""
        if not (outputs := _example_outputs(self.signature, method)):
            signatures: Mapping[str, Signature] = self._servable.served.signatures
            fitting = [name for name, other in signatures.items() if _example_outputs(other, method)]
            raise InputError(
                f"signature {self.signature_name!r} cannot {method} examples",
                remedy=f"Set 'signature_name' to one of {listing(fitting)}." if fitting else "Use :predict.",
            )
        return outputs

    def _run_examples(self, examples: Sequence[bytes], context: bytes, method: str) -> Arrays:
        outputs = self.require_method(method)
        if len(context) * len(examples) > MOST_CONTEXT_BYTES:
            raise InputError(
                f"'context' is too large to repeat for {len(examples):,} examples", remedy="Send fewer at a time."
            )
        # Joined records parse as one, in which an example's own features replace the context's.
        return self.predict({"inputs": np.array([context + example for example in examples], object)}, outputs)


def _example_outputs(signature: Signature, method: str) -> tuple[str, ...]:
    """As in TensorFlow Serving, the keys decide, and not the method name."""
    takes_records = list(signature.inputs) == ["inputs"] and signature.inputs["inputs"].dtype == STRING
    wanted = ("classes", "scores") if method == "classify" else ("outputs",)
    return tuple(name for name in wanted if takes_records and name in signature.outputs)


def _wrong_output(name: str, array: Array, expected: str) -> InputError:
    return InputError(f"output {name!r} must hold {expected}, but is {name_of(array.dtype)} {shape_text(array.shape)}")
