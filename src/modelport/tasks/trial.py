"""The trial run: one run of a signature on sample inputs, which `check`, `convert` and `serve` share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field

from modelport.data.samples import candidate_inputs
from modelport.errors import FetchError, LimitError, ModelportError, UnsupportedError
from modelport.graph.dtypes import Array
from modelport.graph.traversal import ordered
from modelport.loaded import LoadedModel


@dataclass(frozen=True, kw_only=True)
class Trial:
    """How a trial run ended: with inputs and their outputs, or with an error."""

    inputs: Mapping[str, Array] = field(default_factory=dict)
    outputs: Mapping[str, Array] = field(default_factory=dict)
    error: ModelportError | None = None
    """Why no inputs ran. It is a copy without the traceback, whose frames would keep the model in memory."""


def trial_run(
    model: LoadedModel,
    signature: str,
    candidates: Iterable[Mapping[str, Array]] | None = None,
    *,
    timeout: float | None = None,
) -> Trial:
    """Run `signature` on each of `candidates`, by default `candidate_inputs`, until one of them works.

    Each run starts from the model's initial state, and may take `timeout` seconds. If none works, the error is that of
    the run that got furthest, unless one meets something that no input would mend.
    """
    if candidates is None:
        candidates = candidate_inputs(model.graph, model.signatures[signature])
    failures = []
    for inputs in candidates:
        try:
            model.reset()
            return Trial(inputs=inputs, outputs=model.run(inputs, signature, timeout=timeout))
        except (FetchError, LimitError, UnsupportedError) as error:
            return Trial(error=copy(error))
        except ModelportError as error:
            failures.append(copy(error))
    if not failures:
        return Trial(error=LimitError("its inputs are too large for a trial run", remedy="Give real inputs."))
    return Trial(error=_most_telling(model, failures))


def _most_telling(model: LoadedModel, failures: Sequence[ModelportError]) -> ModelportError:
    """A wrong guess at the inputs fails early, so the failure at the deepest node says most about the model."""
    depths: dict[str | None, int] = {}
    if len({error.place for error in failures}) > 1:
        with suppress(ModelportError):
            nodes, by_name = model.opened().graph.nodes, dict[str, int]()
            for node in ordered(nodes, nodes):
                by_name[node.name] = 1 + max((by_name.get(ref.node, 0) for ref in node.inputs), default=0)
            depths = {f"node {name!r}": depth for name, depth in by_name.items()}
    return max(failures, key=lambda error: depths.get(error.place, 0))
