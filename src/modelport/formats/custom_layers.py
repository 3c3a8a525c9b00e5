"""Layers that users build from ops."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

registered_layers: dict[str, Callable[..., Any]] = {}


def register_layer(name: str) -> Callable[[F], F]:
    """Define the layer class `name` for every model loaded from now on, or override a built-in one.

    `name` may also be that of one Lambda layer, or of a custom activation. The function is called while the model
    loads, with the layer and its input tensors, and returns a tensor or a list of them. It builds them with
    `layer.op("Conv2D", x, layer.weight("kernel"), ...)` from what `layer.config` says.
    """
    if not isinstance(name, str):
        raise TypeError('register_layer takes the name of the layer class: @register_layer("PixelShuffle")')

    def register(function: F) -> F:
        registered_layers[name] = function
        return function

    return register
