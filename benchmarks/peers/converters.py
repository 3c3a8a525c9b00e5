"""The peers' own converters, in a process apart, because on some models they end it."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import cache
from pathlib import Path


def to_onnx(target: Path, graph: Path, inputs: list[str], outputs: list[str]) -> None:
    import tensorflow as tf
    import tf2onnx

    definition = tf.compat.v1.GraphDef.FromString(graph.read_bytes())
    tf2onnx.convert.from_graph_def(
        definition, input_names=inputs, output_names=outputs, opset=18, output_path=str(target)
    )


def to_tflite(target: Path, graph: Path, *tensors: list[str]) -> None:
    import tensorflow as tf

    inputs, outputs = ([name.removesuffix(":0") for name in names] for names in tensors)
    target.write_bytes(tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(graph), inputs, outputs).convert())


def apart(converter: Callable[..., None], *arguments: object) -> None:
    try:
        _worker().submit(converter, *arguments).result()
    except BrokenExecutor:
        _worker.cache_clear()
        raise


@cache
def _worker() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), initializer=_silence)


def _silence() -> None:
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
