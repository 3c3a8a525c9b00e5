"""A corpus model with its inputs, and the files that the peers need of it, which are made once and kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from cases import Case
from check import open_model

import modelport
from peers import zoo
from peers.converters import apart, to_onnx, to_tflite

CONVOLUTIONS = {"Conv2D", "DepthwiseConv2dNative", "Conv3D"}
CONTROL_FLOW = {"Enter", "While", "StatelessWhile"}


@dataclass
class Job:
    case: Case
    signature: str
    inputs: dict[str, np.ndarray]
    outputs: list[str]
    ops: set[str]
    folder: Path

    @classmethod
    def of(cls, case: Case, work: Path, batch: int | None = None) -> Job:
        model, name = open_model(case), case.spec.get("signature", "serving_default")
        specs, given = model.signatures[name].inputs, case.inputs()
        if model.format == "tfjs-layers":
            given = dict(zip(specs, given.values(), strict=True))
        keys = {spec.name.removesuffix(":0"): key for key, spec in specs.items()} | {key: key for key in specs}
        inputs = {keys[label.removesuffix(":0")]: value for label, value in given.items()}
        inputs = {key: np.array(value, specs[key].dtype, order="C") for key, value in inputs.items()}
        if batch:
            inputs = {key: np.resize(value, (batch, *value.shape[1:])) for key, value in inputs.items()}
        ops = set(model.summary()["ops"])
        return cls(case, name, inputs, list(model.signatures[name].outputs), ops, work / f"{case.name}-{batch or 1}")

    @classmethod
    def from_zoo(cls, name: str, work: Path) -> Job:
        if not (path := work / name / "model").exists():
            apart(zoo.export, path, name)
        case: Any = SimpleNamespace(name=name, model=path, spec={"format": "savedmodel"})
        outputs = list(modelport.load(path).signatures["serving_default"].outputs)
        return cls(case, "serving_default", {"x": zoo.sample(name)}, outputs, set(), work / name)

    @property
    def is_cnn(self) -> bool:
        return bool(self.ops & CONVOLUTIONS) and not self.ops & CONTROL_FLOW

    def model(self, threads: int | None = None) -> modelport.Model:
        return modelport.load(self.case.model, tags=self.case.spec.get("tags"), threads=threads)

    def made(self, name: str, make: Callable[[Path], None]) -> Path:
        """The file `name`, made if need be. A failure is kept too, since converters take long to fail."""
        path, failure = self.folder / name, self.folder / f"{name}.failed"
        if not path.exists() and not failure.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                make(path)
            except Exception as error:
                failure.write_text(f"{type(error).__name__}: {error}"[:500])
        if failure.exists():
            raise RuntimeError(failure.read_text())
        return path

    def export(self, name: str, format: str) -> Path:
        shapes = {key: value.shape for key, value in self.inputs.items()}
        return self.made(
            name, lambda path: self.model().save(path, format, signature=self.signature, input_shapes=shapes)
        )

    def plain_graph(self) -> tuple[Path, list[str], list[str]]:
        """A frozen graph of plain TensorFlow ops with every input size fixed, and its input and output tensors.

        modelport writes it, but tunes nothing in it: each peer applies its own optimizer.
        """
        path = self.export("plain.pb", "graphdef")
        (written,) = modelport.load(path).signatures.values()
        inputs, outputs = (
            [specs[key].name for key in keys]
            for specs, keys in ((written.inputs, self.inputs), (written.outputs, self.outputs))
        )
        return path, inputs, outputs

    def onnx(self) -> Path:
        return self.made("tf2onnx.onnx", lambda path: apart(to_onnx, path, *self.plain_graph()))

    def tflite(self) -> Path:
        return self.made("model.tflite", lambda path: apart(to_tflite, path, *self.plain_graph()))
