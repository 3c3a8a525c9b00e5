"""Makes an opened model ready to serve: held in memory, compiled and tried."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from modelport.data.summary import with_inferred_outputs
from modelport.errors import UnsupportedError
from modelport.formats.editing import swap_weights
from modelport.formats.package import Package
from modelport.formats.table import format_of
from modelport.graph.dtypes import VARIANT
from modelport.graph.ir import DEFAULT_SIGNATURE, Graph, Signature
from modelport.graph.traversal import all_nodes
from modelport.graph.weights import Weight, WeightPart, prefetch
from modelport.loaded import LoadedModel
from modelport.serving.health import Health, find_nan, warm_up


@dataclass(frozen=True, eq=False)
class Served:
    """A version that is ready for requests, and that no longer needs its files."""

    number: int
    model: LoadedModel
    signatures: Mapping[str, Signature]
    """The signatures as they are declared, whether or not `model` holds requests to their shapes."""
    health: Health


def prepare(number: int, opened: LoadedModel) -> Served:
    """Read and warm up a model. It is an error if a weight cannot be read, or if the main signature can never run."""
    package, options = opened.package, opened.options
    if package.graph is None or not package.signatures:
        reason = "it has no signature" if package.graph else package.why_not_runnable
        raise UnsupportedError(f"this {package.format} model cannot be served: {reason}")
    package = _in_memory(package, package.graph)
    declared = with_inferred_outputs(package, options)
    if not format_of(package).enforces_input_shapes:
        package = _without_shape_checks(package)
    model = LoadedModel(package, options, may_cache=opened.may_cache)
    health = Health(find_nan(model.graph), warm_up(model, declared))
    hopeless = health.hopeless
    if DEFAULT_SIGNATURE in hopeless or len(hopeless) == len(declared):
        name = DEFAULT_SIGNATURE if DEFAULT_SIGNATURE in hopeless else next(iter(hopeless))
        raise UnsupportedError(f"signature {name!r} {hopeless[name]}")
    return Served(number, model, declared, health)


def _in_memory(package: Package, graph: Graph) -> Package:
    """Read every weight and asset, and keep them: a new input shape needs them again, when the files may be gone."""
    attributes = (value for node in all_nodes(graph) for value in node.attrs.values() if isinstance(value, Weight))
    stored = dict.fromkeys([*package.weights.values(), *graph.variables.values(), *graph.assets.values(), *attributes])
    wholes = dict.fromkeys(weight.whole if isinstance(weight, WeightPart) else weight for weight in stored)
    prefetch(wholes)
    held = {weight: _held(weight) for weight in wholes}
    held |= {part: WeightPart.cut(held[part.whole], part.region) for part in stored if isinstance(part, WeightPart)}
    return replace(swap_weights(package, held), native=None)


def _held(weight: Weight) -> Weight:
    # A variant, such as a dataset's place in a checkpoint, cannot be read at all. Only a run that needs it fails.
    return weight if weight.dtype == VARIANT else Weight.of(weight.name, weight.read(), weight.stored_bytes)


def _without_shape_checks(package: Package) -> Package:
    """TensorFlow Serving feeds whatever shape it is sent. Its own manual sends [1.0, 2.0] to an input of [?, 1]."""
    signatures = {
        name: replace(signature, inputs={key: replace(spec, shape=None) for key, spec in signature.inputs.items()})
        for name, signature in package.signatures.items()
    }
    return replace(package, signatures=signatures)
