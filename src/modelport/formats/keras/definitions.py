"""Finds the function for each layer, the user's or a built-in one, or says why there is none."""

from __future__ import annotations

import reprlib
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from modelport.errors import InputError, UnsupportedError
from modelport.formats.keras.helpers.activations import activation_name, builtin_activation
from modelport.formats.keras.layer import BuiltinLayer, builtin_layers
from modelport.formats.keras.layers.op_layers import keras_operation
from modelport.formats.keras.stated_shapes import StatedShapes
from modelport.formats.keras.topology import Spec
from modelport.formats.package import ReadOptions
from modelport.graph.building.builder import Tensor
from modelport.graph.ir import Shape, shape_text

LayerFunction = Callable[..., Any]


class UnsupportedLayerError(UnsupportedError):
    """A layer cannot run. The model still loads, and lists the cause as something that it needs."""


class Definitions:
    """The layer functions for one model: those given to `load`, those registered, and the built-in ones."""

    def __init__(self, model: Spec, options: ReadOptions) -> None:
        for key, function in options.layers.items():
            if not callable(function):
                raise InputError(f"layers[{key!r}] must be a function of the layer and its inputs")
        self._model = model
        self._given = options.layers
        self._registered = options.registered_layers
        self._classes = {spec.class_name for spec in model.walk()}

    def named(self, name: str) -> LayerFunction | None:
        """Return the user's function for a class or an activation. Keras writes registered ones as `package>name`."""
        keys = (name, name.rpartition(">")[2])
        return next((table[key] for table in (self._given, self._registered) for key in keys if key in table), None)

    def custom(self, spec: Spec) -> LayerFunction | None:
        """Return the user's function for a layer. A key that is both a layer's name and a class means the class."""
        if spec.name not in self._classes and spec.name in self._given:
            return self._given[spec.name]
        if (fallback := self.fallback(spec)) and self._needs_definition(spec):
            return fallback
        return self.named(spec.class_name)

    def fallback(self, spec: Spec) -> LayerFunction | None:
        """Return what is registered under the layer's name, for use where no built-in function can run the layer.

        A registration holds for all models, so it must not catch a standard layer that happens to have that name.
        """
        return None if spec.network or spec.name in self._classes else self._registered.get(spec.name)

    def builtin(self, spec: Spec) -> BuiltinLayer | None:
        return keras_operation(spec) or builtin_layers().get(spec.class_name)

    def has_weights(self, spec: Spec) -> bool:
        """Say whether the layer may have weights. One that is not built in is taken to have some."""
        entry = self.builtin(spec)
        if spec.class_name == "Lambda":
            return False
        if entry is None or self.custom(spec) or isinstance(spec.settings.get("activation"), dict):
            return True
        if spec.wrapped:
            return self.has_weights(spec.wrapped)
        return entry.weights(spec) if callable(entry.weights) else entry.weights

    def unsupported(self, spec: Spec, inputs: Sequence[Tensor] = ()) -> UnsupportedLayerError | None:
        """Return why the layer cannot run, as far as its config tells. `inputs` only supply the message's shapes."""
        if spec.network or self.custom(spec):
            return None
        if self.builtin(spec) is None:
            remedy = f"Layer {spec.name!r} is one. Define it with @modelport.register_layer({spec.class_name!r})."
            return UnsupportedLayerError(f"layer {spec.class_name}", place=str(spec), remedy=remedy)
        if name := self._unknown_activation(spec):
            remedy = f"Layer {spec.name!r} uses it. Define it with @modelport.register_layer({name!r})."
            return UnsupportedLayerError(f"activation {name}", place=str(spec), remedy=remedy)
        if reason := self._unsupported_config(spec):
            return self.refusal(spec, UnsupportedError(reason), inputs)
        return self.unsupported(spec.wrapped) if spec.wrapped else None

    def refusal(self, spec: Spec, error: UnsupportedError, inputs: Sequence[Tensor]) -> UnsupportedLayerError:
        """Return `error` as the refusal of one layer, with its shapes and two definitions that are ready to paste.

        Each definition is one line, so that it survives the indentation of a message.
        """
        shapes = self._shapes.inputs(spec, [x.shape for x in inputs])
        parameters = ", ".join(f"x{number}" for number in range(1, len(shapes) + 1)) if len(shapes) > 1 else "x"
        function = f"lambda layer, {parameters}: ..."
        arguments = spec.settings.get("arguments")
        lines = [
            f"{error.cause[:1].upper()}{error.cause[1:]}. {error.remedy}".strip(),
            f"Input shape: {_shapes_text(shapes)}. Output shape: {_shapes_text(self._shapes.outputs(spec))}.",
            *([f"It has layer.config['arguments'] = {reprlib.repr(arguments)}."] if arguments else []),
            "Define this one layer: in place of the dots, write what it computes with + - * / and layer.op.",
            "In Python, give modelport.load this argument:",
            f"  layers={{{spec.name!r}: {function}}}",
            "On the command line, put this in a file and pass it to --plugin:",
            f"  import modelport; modelport.register_layer({spec.name!r})({function})",
        ]
        return UnsupportedLayerError(str(spec), place=str(spec), remedy="\n".join(lines))

    @cached_property
    def _shapes(self) -> StatedShapes:
        return StatedShapes(self._model)

    def _needs_definition(self, spec: Spec) -> bool:
        return self.builtin(spec) is None or bool(self._unknown_activation(spec) or self._unsupported_config(spec))

    def _unknown_activation(self, spec: Spec) -> str | None:
        for key in ("activation", "recurrent_activation"):
            setting = spec.settings.get(key)
            name = activation_name(setting)
            if name and not builtin_activation(setting) and name not in builtin_layers() and not self.named(name):
                return name
        return None

    def _unsupported_config(self, spec: Spec) -> str | None:
        entry = self.builtin(spec)
        return entry.unsupported(spec) if entry and entry.unsupported else None


def _shapes_text(shapes: Sequence[Shape]) -> str:
    return ", ".join("not stated in the file" if shape is None else shape_text(shape) for shape in shapes or [None])
