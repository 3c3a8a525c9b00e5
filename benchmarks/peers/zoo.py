"""Keras 3 SavedModels of the kinds that the corpus has only tiny ones of. Their weights are random and seeded."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np


def _lstms(keras: Any, x: Any) -> Any:
    return keras.layers.LSTM(64)(keras.layers.LSTM(64, return_sequences=True)(x))


def _bidirectional_gru(keras: Any, x: Any) -> Any:
    return keras.layers.Bidirectional(keras.layers.GRU(96, return_sequences=True))(x)


def _masked_lstm(keras: Any, x: Any) -> Any:
    return keras.layers.LSTM(48)(keras.layers.Embedding(1000, 32, mask_zero=True)(x))


def _encoder(keras: Any, x: Any, heads: int, depth: int) -> Any:
    layers, width = keras.layers, x.shape[-1]
    for _ in range(depth):
        x = layers.LayerNormalization()(x + layers.MultiHeadAttention(heads, width // heads)(x, x))
        x = layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(x)))
    return x


def _convnext(keras: Any, x: Any) -> Any:
    layers = keras.layers
    for width, stride in ((96, 4), (192, 2)):
        x = layers.LayerNormalization()(layers.Conv2D(width, stride, stride)(x))
        for _ in range(2):
            y = layers.LayerNormalization()(layers.Conv2D(width, 7, padding="same", groups=width)(x))
            x = x + layers.Dense(width)(layers.Dense(4 * width, "gelu")(y)) * np.linspace(0.1, 1, width, dtype="f")
    return layers.GlobalAveragePooling2D()(x)


def _unet(keras: Any, x: Any) -> Any:
    layers, skips = keras.layers, []

    def block(x: Any, width: int) -> Any:
        for _ in range(2):
            x = layers.Conv2D(width, 3, padding="same", activation="relu")(x)
        return x

    for width in (16, 32):
        skips.append(x := block(x, width))
        x = layers.MaxPooling2D()(x)
    x = block(x, 64)
    for skip in reversed(skips):
        x = block(layers.Concatenate()([layers.Conv2DTranspose(skip.shape[-1], 2, 2)(x), skip]), skip.shape[-1])
    return layers.Conv2D(1, 1, activation="sigmoid")(x)


MODELS: dict[str, tuple[Callable[[Any, Any], Any], tuple[int, ...], str]] = {
    "two-lstms": (_lstms, (1, 100, 32), "float32"),
    "bidirectional-gru": (_bidirectional_gru, (1, 80, 64), "float32"),
    "masked-lstm": (_masked_lstm, (1, 60), "int32"),
    "encoder-384": (lambda keras, x: _encoder(keras, x, 6, 4), (1, 128, 384), "float32"),
    "encoder-64-batch-16": (lambda keras, x: _encoder(keras, x, 4, 2), (16, 64, 64), "float32"),
    "convnext-blocks": (_convnext, (1, 128, 128, 3), "float32"),
    "u-net": (_unet, (1, 96, 96, 3), "float32"),
}
RECURRENT = ("two-lstms", "bidirectional-gru", "masked-lstm")


def sample(name: str) -> np.ndarray:
    _, shape, dtype = MODELS[name]
    values = np.random.default_rng(0).random(shape)
    if dtype == "int32":  # Tokens, and padding after them.
        values = np.where(np.arange(shape[1]) < 50, 1 + values * 999, 0)
    return values.astype(dtype)


def built(name: str) -> Any:
    import keras

    body, shape, dtype = MODELS[name]
    keras.utils.set_random_seed(0)
    model = keras.Model(x := keras.Input(shape[1:], dtype=dtype, name="x"), body(keras, x))
    random = np.random.default_rng(0)  # Biases of zero and gains of one would be optimized away.
    model.set_weights([w + random.normal(0, 0.05, w.shape) * (not w.std()) for w in model.get_weights()])
    return model


def export(path: Path, name: str) -> None:
    built(name).export(path, verbose=False)


_OWN_GRAPHS = {
    "two-lstms": """(float[1,100,32] x) => (float[1,64] y) <int64[1] first = {0}, int64[1] second = {1}> {
        steps = Transpose <perm = [1, 0, 2]> (x)
        lower = LSTM <hidden_size = 64> (steps, W0, R0, B0)
        between = Squeeze (lower, second)
        "", last = LSTM <hidden_size = 64> (between, W1, R1, B1)
        y = Squeeze (last, first)
    }""",
    "bidirectional-gru": """(float[1,80,64] x) => (float[1,80,192] y) <int64[3] shape = {1, 80, 192}> {
        steps = Transpose <perm = [1, 0, 2]> (x)
        both = GRU <hidden_size = 96, direction = "bidirectional", linear_before_reset = 1> (steps, W0, R0, B0)
        y = Reshape (both, shape)
    }""",
    "masked-lstm": """(int32[1,60] x) => (float[1,48] y) <int64[1] first = {0}> {
        tokens = Transpose (x)
        steps = Gather (table, tokens)
        flags = Sign (tokens)
        lengths = ReduceSum <keepdims = 0> (flags, first)
        "", last = LSTM <hidden_size = 48> (steps, W0, R0, B0, lengths)
        y = Squeeze (last, first)
    }""",
}


def write_own_ops(path: Path, name: str) -> None:
    import onnx

    weights = built(name).get_weights()
    arrays = {"table": weights.pop(0)} if name == "masked-lstm" else {}
    layers = [weights[start : start + 3] for start in range(0, len(weights), 3)]
    if name == "bidirectional-gru":
        groups = [[(kernel.T, recurrent.T, bias.ravel()) for kernel, recurrent, bias in layers]]
    else:
        reordered = [[np.concatenate([np.split(w.T, 4)[i] for i in (0, 3, 1, 2)]) for w in own] for own in layers]
        groups = [[(kernel, recurrent, np.pad(bias, (0, len(bias))))] for kernel, recurrent, bias in reordered]
    for number, directions in enumerate(groups):
        arrays |= {f"{key}{number}": np.stack(parts) for key, *parts in zip("WRB", *directions, strict=True)}
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 20]> own {_OWN_GRAPHS[name]}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, key) for key, array in arrays.items())
    onnx.save(model, path)
