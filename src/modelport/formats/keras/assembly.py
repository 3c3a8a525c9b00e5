"""From a model's config and its stored weights to a graph, its signature and a table of layers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any

from modelport.errors import FormatError, listing
from modelport.formats.keras.connections import Link, leaves
from modelport.formats.keras.definitions import Definitions
from modelport.formats.keras.dialect import JAVASCRIPT, KERAS_3, Dialect
from modelport.formats.keras.expansion import Expansion
from modelport.formats.keras.inputs import declared_shape, input_dtype
from modelport.formats.keras.layer_weights import MISMATCH_REMEDY
from modelport.formats.keras.ownership import Ownership
from modelport.formats.keras.topology import Network, Spec, read_spec
from modelport.formats.package import Finding, Package, ReadOptions
from modelport.graph.building.builder import Tensor
from modelport.graph.ir import DEFAULT_SIGNATURE, Graph, Signature, TensorSpec
from modelport.graph.signatures import tensor_key

_MOST_LISTED = 12
_SUBCLASSED = (
    "its class, {!r}, is a subclass of Model, whose layers are defined by code that the file does not hold. "
    "Where that code is at hand, write the model with tf.saved_model.save, and open that"
)
_FEATURE_SPACE = "it is a FeatureSpace alone. Save keras.Model(space.get_inputs(), space.get_encoded_features())"
_UNBUILT = "the file gives no shape for the input {}. Export the model again with an Input layer in front"


@dataclass(frozen=True)
class Assembly:
    """What expanding a model gave: a graph, or faults, or the reason why a sound file has no graph."""

    graph: Graph | None = None
    signature: Signature | None = None
    table: list[dict[str, Any]] = field(default_factory=list)
    warnings: list[tuple[str, str]] = field(default_factory=list)
    """A place and a message each."""
    faults: list[FormatError] = field(default_factory=list)
    """With any, there is no graph."""
    lacks_weights: bool = False
    why_not_runnable: str = ""
    javascript: bool = False
    """Whether TF.js saved it."""
    outline: list[str] = field(default_factory=list)
    """The classes of its outermost layers, without the inputs."""


def assemble(
    config: Any,
    dialect: Dialect | None,
    is_theano: bool,
    match_weights: Callable[[Spec, Definitions], Ownership],
    options: ReadOptions,
) -> Assembly:
    """Expand a model's parsed config. Without a `dialect`, its spelling settles that."""
    try:
        model = read_spec(config, options.limits)
        network = model.network
        if network is None:
            reason = _FEATURE_SPACE if model.class_name == "FeatureSpace" else _SUBCLASSED.format(model.class_name)
            return Assembly(why_not_runnable=reason)
        entrances = [network.layers[link.layer] for link in leaves(network.inputs)]
        if shapeless := [spec.name for spec in entrances if declared_shape(spec) is None]:
            return Assembly(why_not_runnable=_UNBUILT.format(listing(shapeless)))
    except FormatError as error:
        return Assembly(faults=[copy(error)])
    dialect, definitions = dialect or _by_spelling(model, config), Definitions(model, options)
    ownership = match_weights(model, definitions)
    expansion = Expansion(model, ownership, replace(dialect, theano=is_theano), definitions, options.limits)
    inputs = {}
    for spec in entrances:
        x = inputs[spec.name] = expansion.builder.placeholder(spec.name, input_dtype(spec), declared_shape(spec))
        expansion.first_outputs[spec] = x.ref.node, [x.shape]
    try:
        outputs = expansion.run(network, [inputs[spec.name] for spec in entrances])
    except FormatError as error:
        return Assembly(
            faults=[*_weight_faults(expansion, model, finished=False), copy(error)],
            lacks_weights=bool(expansion.tracker.missing),
        )
    if faults := _weight_faults(expansion, model, finished=True):
        return Assembly(faults=faults, lacks_weights=bool(expansion.tracker.missing))
    signature = Signature(
        _specs(network.inputs, lambda link: inputs[link.layer]), _specs(network.outputs, outputs.__getitem__)
    )
    return Assembly(
        expansion.graph(),
        signature,
        _table(expansion, network),
        list(expansion.warnings),
        javascript=dialect.javascript,
        outline=[spec.class_name for spec, _ in network.order],
    )


def with_assembly(package: Package, assembly: Assembly, place: str, options: ReadOptions) -> Package:
    """`package` with the graph of the model at `place`. Its faults are raised together, or given to `check`."""
    if faults := assembly.faults:
        causes = "; ".join(fault.cause.removesuffix(".") for fault in faults[:_MOST_LISTED])
        for fault in faults if options.on_damage else [FormatError(causes, remedy=faults[0].remedy)]:
            options.damaged(fault.within(place))
        return replace(package, why_not_runnable=faults[0].cause)
    if assembly.signature is None:
        return replace(package, why_not_runnable=assembly.why_not_runnable)
    return replace(
        package,
        graph=assembly.graph,
        signatures={DEFAULT_SIGNATURE: assembly.signature},
        details={"layers": assembly.table},
        warnings=[Finding("warning", where, message) for where, message in assembly.warnings],
    )


def _by_spelling(model: Spec, config: Mapping[str, Any]) -> Dialect:
    """For a file that names no version."""
    if "className" in config:
        return JAVASCRIPT
    keras3 = any(
        "batch_shape" in spec.config or "DTypePolicy" in str(spec.config.get("dtype")) for spec in model.walk()
    )
    return KERAS_3 if keras3 else Dialect()


def _specs(ends: Any, tensor_of: Callable[[Link], Tensor]) -> dict[str, TensorSpec]:
    specs: dict[str, TensorSpec] = {}
    for key, link in _keyed(ends, None):
        x = tensor_of(link)
        key = key or tensor_key(x.ref)
        specs[f"{key}__{len(specs)}" if key in specs else key] = TensorSpec(x.name, x.dtype, x.shape)
    return specs


def _keyed(ends: Any, key: str | None) -> Iterator[tuple[str | None, Link]]:
    """In the file's order, each with its dictionary key if it has one."""
    if isinstance(ends, Link):
        yield key, ends
    elif isinstance(ends, dict):
        for name, member in ends.items():
            yield from _keyed(member, name if key is None else f"{key}_{name}")
    else:
        for position, member in enumerate(ends):
            yield from _keyed(member, key if key is None or len(ends) == 1 else f"{key}_{position}")


def _weight_faults(expansion: Expansion, model: Spec, *, finished: bool) -> list[FormatError]:
    tracker = expansion.tracker
    faults = list({fault.cause: fault for fault in tracker.faults}.values())
    if tracker.missing:
        rest = f" and {len(tracker.missing) - _MOST_LISTED} more" if len(tracker.missing) > _MOST_LISTED else ""
        cause = f"weights are missing: {', '.join(tracker.missing[:_MOST_LISTED])}{rest}"
        faults.append(FormatError(cause, remedy=MISMATCH_REMEDY))
    if not finished:
        return faults
    spare: list[str] = []
    for spec, entries in tracker.ownership.owned.items():
        unused = [] if spec in expansion.unexpanded else tracker.unused(entries)
        if unused and expansion.definitions.custom(spec):
            expansion.warn(spec, f"the function given for it leaves the weights {listing(unused)} unused")
        else:
            spare += unused
    # The weights inside a layer that nobody has defined may have any name.
    if not any(
        expansion.definitions.builtin(spec) is None and expansion.definitions.has_weights(spec) and not spec.network
        for spec in expansion.unexpanded
    ):
        unowned = tracker.ownership.unowned
        spare += tracker.unused([entry for entry in unowned if entry.scopes or not expansion.unexpanded])
    if spare:
        cause = f"no layer of model {model.name!r} uses the weights {listing(spare)}"
        faults.append(FormatError(cause, remedy=MISMATCH_REMEDY))
    return faults


def _table(expansion: Expansion, network: Network) -> list[dict[str, Any]]:
    """A nested model gives way to its layers, so that each parameter is counted once."""
    owners = {entry.weight: spec for spec, entries in expansion.tracker.ownership.owned.items() for entry in entries}
    parameters: dict[Spec, int] = defaultdict(int)
    for weight, spec in (owners | expansion.tracker.users).items():
        parameters[spec] += weight.size
    rows = []
    pending = list(network.layers.values())[::-1]
    while pending:
        spec = pending.pop()
        if spec.network and not expansion.definitions.custom(spec):
            pending += spec.members[::-1]
        elif spec in expansion.first_outputs:
            name, shapes = expansion.first_outputs[spec]
            rows.append(
                {
                    "name": name,
                    "class": spec.class_name,
                    "output_shapes": [None if shape is None else list(shape) for shape in shapes],
                    "parameters": sum(parameters[member] for member in spec.walk()),
                }
            )
    return rows
