"""`SavedModelBuilder`: a SavedModel from a graph made in Python, from a loaded model, or from both."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from modelport.errors import InputError, UnsupportedError, closest, listing
from modelport.formats.editing import replace_weights
from modelport.formats.package import Package
from modelport.formats.table import find_occupant
from modelport.formats.tensorflow import names
from modelport.formats.tensorflow.metagraph import VARIABLE_COLLECTIONS
from modelport.formats.tensorflow.write.draft import valid_name
from modelport.formats.tensorflow.write.savedmodel import write_saved_model
from modelport.graph.building.builder import GraphBuilder, Tensor
from modelport.graph.building.names import Names
from modelport.graph.casting import cast_harmlessly
from modelport.graph.dtypes import INT32, RESOURCE, STRING, Array, DType, is_float, name_of, tensorflow_number
from modelport.graph.ir import Graph, Ref, Signature, TensorSpec, shape_text
from modelport.graph.schemas import OpSchema, find_schema
from modelport.graph.traits import VARIABLE_OPS
from modelport.graph.traversal import ordered
from modelport.graph.weights import Weight, prefetch
from modelport.limits import Limits
from modelport.lowering.inference import InferredTensor
from modelport.model import Model, PathLike, unwrap
from modelport.runtime.inference import BuilderInference, infer_facts
from modelport.storage.output import atomic_output

_METHODS = {
    "predict": names.PREDICT_METHOD_NAME,
    "classify": names.CLASSIFY_METHOD_NAME,
    "regress": names.REGRESS_METHOD_NAME,
}
# What TF Serving demands of a method: its one input, and the outputs that it may have.
_METHOD_KEYS = {
    names.CLASSIFY_METHOD_NAME: (names.CLASSIFY_INPUTS, {names.CLASSIFY_OUTPUT_CLASSES, names.CLASSIFY_OUTPUT_SCORES}),
    names.REGRESS_METHOD_NAME: (names.REGRESS_INPUTS, {names.REGRESS_OUTPUTS}),
}
_RESERVED_COLLECTIONS = (
    names.ASSETS_COLLECTION,
    names.LABELS_COLLECTION,
    names.PREPARATION_COLLECTION,
    names.LEGACY_INIT_COLLECTION,
    names.MAIN_OP_COLLECTION,
)


class SavedModelBuilder:
    """Collects a graph, its variables' values, tags, collections and signatures, and saves them any number of times.

    Given a `model`, it starts with that model's graph, signatures and labels. Tensors have `.name`, `.dtype` and
    `.shape`, and the operators `+ - * / @`. Wherever a method takes a tensor, except in `op`, its name will do.
    """

    def __init__(self, model: Model | None = None) -> None:
        self._base = (
            Package(format="savedmodel", weights={}, graph=Graph({}))
            if model is None
            else unwrap(model).current_package()
        )
        if self._base.graph is None:
            raise UnsupportedError(f"no SavedModel can be built from this model: {self._base.why_not_runnable}")
        if self._base.graph.onnx_header:
            raise UnsupportedError("no SavedModel can be built from an ONNX model, which only runs as it is")
        self._loaded: Graph = self._base.graph
        self._limits = Limits() if model is None else unwrap(model).options.limits
        self._facts: dict[Ref, InferredTensor] | None = None
        self._builder = _CheckingBuilder(self._loaded.nodes)
        self._stand_ins: dict[Ref, Ref] = {}
        """For each placeholder that stands for a tensor of the loaded graph, that tensor."""
        self._values: dict[str, Weight] = {}
        self._trainable: dict[str, bool] = {}
        self._assets: dict[str, Weight] = {}
        self._initializers: list[str] = []
        self._tags: list[str] = []
        self._collections: dict[str, list[Ref]] = {}
        self._signatures = dict(self._base.signatures)

    def placeholder(self, name: str, dtype: Any = "float32", shape: Sequence[int | None] | None = None) -> Tensor:
        """An input. None or -1 in `shape` is a free dimension, and no shape allows any rank."""
        if shape is not None and not all(n is None or (isinstance(n, int | np.integer) and n >= -1) for n in shape):
            raise InputError(f"the shape of {name!r} must hold sizes or None, unlike {shape!r}")
        sizes = None if shape is None else tuple(None if size in (None, -1) else int(size or 0) for size in shape)
        return self._builder.remember(self._builder.placeholder(self._builder.free(name), _dtype(dtype), sizes))

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
        """A copy of `value`. Python floats and integers become float32 and int32."""
        array = _array(value, dtype, "a constant")
        return self._builder.constant(array, name=name and self._builder.free(name))

    def variable(self, name: str, value: Any, dtype: Any = None, *, trainable: bool = True) -> Tensor:
        """A variable, saved in the checkpoint under `name`. An op gets its value, or its handle if it takes one."""
        weight = Weight.of(name, _array(value, dtype, f"the variable {name!r}"))
        read = self._builder.readable_variable(name, weight)
        self._values[name], self._trainable[name] = weight, trainable and is_float(weight.dtype)
        return read

    def asset(self, path: PathLike) -> Tensor:
        """A string that, in the loaded model, is the path of a copy of this file as it is now."""
        try:
            data = Path(path).read_bytes()
        except OSError as error:
            raise InputError(f"the asset {os.fspath(path)!r} cannot be read: {error.strerror}") from None
        key = Names([*self._loaded.assets, *self._assets]).fresh(f"{names.ASSETS_FOLDER}/{Path(path).name}")
        self._assets[key] = Weight.of(key, np.frombuffer(data, np.uint8))
        return self.constant(key)

    def op(self, op: str, /, *inputs: Any, name: str | None = None, after: Sequence[Tensor] = (), **attrs: Any) -> Any:
        """One of `tf.raw_ops`: its inputs in order, its attributes by keyword. Gives a tensor, or a list of several.

        Arrays and Python data become constants. The op runs later than those in `after`.
        """
        return self._builder.op(op, *inputs, name=name and self._builder.free(name), after=after, **attrs)

    def tensor(self, name: str) -> Tensor:
        """A tensor by name, as `node` or `node:1`: one made here, or one of the loaded model."""
        ref = Ref.parse(name)
        if ref in self._builder.tensors:
            return self._builder.tensors[ref]
        if self._facts is None:
            self._facts = infer_facts(self._loaded, self._limits)
        if ref not in self._facts:
            known = [ref.node for ref in (*self._builder.tensors, *self._facts)]
            raise InputError(f"there is no tensor {name!r}; the closest names are {closest(name, set(known))}")
        fact = self._facts[ref]
        stand_in = self._builder.placeholder(ref.node if ref.output == 0 else str(ref), fact.dtype, fact.shape)
        self._stand_ins[stand_in.ref], self._builder.tensors[ref] = ref, stand_in
        return stand_in

    def assign(self, variable: Tensor | str, value: Any) -> None:
        """Set what later saves write for a variable, or for a weight of the loaded model, given by its name."""
        if isinstance(variable, str) and variable in self._base.weights and variable not in self._values:
            self._base = replace_weights(self._base, {variable: value})
            assert self._base.graph is not None
            self._loaded = self._base.graph
            return
        tensor = self._resolve(variable)
        if tensor.ref not in self._builder.handles:
            raise InputError(f"{tensor.name!r} is not a variable")
        name = self._builder.handles[tensor.ref].ref.node
        array = _array(value, tensor.dtype, f"the variable {name!r}")
        if array.shape != tensor.shape:
            raise InputError(
                f"the variable {name!r} has shape {shape_text(tensor.shape)}, not {shape_text(array.shape)}"
            )
        self._values[name] = Weight.of(name, array)

    def add_tag(self, *tags: str) -> None:
        """Without any, the model is tagged `serve`."""
        if wrong := [tag for tag in tags if not isinstance(tag, str) or not tag or "," in tag]:
            raise InputError(f"a tag is a word without commas, unlike {listing(wrong)}")
        self._tags += tags

    def add_collection(self, name: str, members: Iterable[Tensor | str]) -> None:
        """Add variables or tensors to a collection. Those in `table_initializer` run when the model is loaded."""
        if name in _RESERVED_COLLECTIONS:
            raise InputError(f"the collection {name!r} is written by the builder itself: choose another name")
        tensors = list(map(self._resolve, [members] if isinstance(members, str | Tensor) else members))
        refs = [self._original(self._builder.handles.get(tensor.ref, tensor).ref) for tensor in tensors]
        if name == names.TABLE_INIT_COLLECTION:
            self._initializers += [ref.node for ref in refs]
            return
        if name in VARIABLE_COLLECTIONS and (wrong := [str(ref) for ref in refs if not self._is_variable(ref)]):
            raise InputError(f"the collection {name!r} holds only variables, unlike {listing(wrong)}")
        self._collections[name] = list(dict.fromkeys([*self._collections.get(name, ()), *refs]))

    def add_signature(
        self,
        name: str,
        inputs: Mapping[str, Tensor | str],
        outputs: Mapping[str, Tensor | str],
        method: str = names.PREDICT_METHOD_NAME,
    ) -> None:
        """Add or replace a signature. `method` is "predict", "classify", "regress", or a method's full name."""
        method = _METHODS.get(method, method)
        if not outputs:
            raise InputError(f"the signature {name!r} needs an output")
        if method in _METHOD_KEYS:
            input_key, output_keys = _METHOD_KEYS[method]
            if list(inputs) != [input_key] or not output_keys.issuperset(outputs):
                raise InputError(
                    f"a {method} signature takes {input_key!r} and gives {listing(sorted(output_keys))}, "
                    f"but {name!r} takes {listing(inputs)} and gives {listing(outputs)}"
                )
        signature = Signature(self._specs(inputs), self._specs(outputs), method)
        fed = {Ref.parse(spec.name) for spec in signature.inputs.values()}
        if len(fed) < len(inputs):
            raise InputError(f"the signature {name!r} gives one tensor several input keys")
        needed = ordered(self._graph().nodes, [Ref.parse(spec.name).node for spec in signature.outputs.values()], fed)
        if unfed := [node.name for node in needed if node.op == "Placeholder" and Ref(node.name) not in fed]:
            raise InputError(f"the outputs of the signature {name!r} need {listing(unfed)}, which its inputs lack")
        self._signatures[name] = signature

    def save(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the folder `path`, whole or not at all, with the values that the variables have now."""
        package = replace(self._base, graph=self._graph(), signatures=self._signatures)
        collections = {name: list(map(str, refs)) for name, refs in self._collections.items()}
        # Variables made here are saved even if no signature reads them.
        collections[names.VARIABLES_COLLECTION] = [*collections.get(names.VARIABLES_COLLECTION, ()), *self._values]
        with atomic_output(Path(path), is_folder=True, overwrite=overwrite, find_occupant=find_occupant) as scratch:
            prefetch(package.weights.values())
            write_saved_model(
                package, scratch, self._tags or [names.SERVING], collections, self._trainable, self._limits
            )

    def _graph(self) -> Graph:
        """The loaded graph and the new nodes as one."""
        nodes = dict(self._loaded.nodes)
        for node in self._builder.graph().nodes.values():
            if Ref(node.name) not in self._stand_ins:
                inputs = tuple(map(self._original, node.inputs))
                control = tuple(self._original(Ref(name)).node for name in node.control)
                nodes[node.name] = replace(node, inputs=inputs, control=control)
        return replace(
            self._loaded,
            nodes=nodes,
            variables={**self._loaded.variables, **self._values},
            initializers=(*self._loaded.initializers, *self._initializers),
            assets={**self._loaded.assets, **self._assets},
        )

    def _original(self, ref: Ref) -> Ref:
        """Where a tensor of the builder is in the joined graph."""
        return self._stand_ins.get(ref, ref)

    def _resolve(self, tensor: Tensor | str) -> Tensor:
        if isinstance(tensor, str):
            return self.tensor(tensor)
        if not isinstance(tensor, Tensor) or tensor.builder is not self._builder:
            raise InputError(f"expected a tensor of this builder, or its name, but got {tensor!r}")
        return tensor

    def _specs(self, tensors: Mapping[str, Tensor | str]) -> dict[str, TensorSpec]:
        resolved = {key: self._resolve(tensor) for key, tensor in tensors.items()}
        return {key: TensorSpec(str(self._original(x.ref)), x.dtype, x.shape) for key, x in resolved.items()}

    def _is_variable(self, ref: Ref) -> bool:
        loaded = self._loaded.nodes.get(ref.node)
        return ref.node in self._values or (loaded is not None and loaded.op in VARIABLE_OPS)


class _CheckingBuilder(GraphBuilder):
    """Checks what users ask for, through operators too, and keeps clear of the names of a loaded graph."""

    def __init__(self, loaded: Collection[str]) -> None:
        super().__init__(Limits(), BuilderInference)
        self.tensors: dict[Ref, Tensor] = {}
        self.handles: dict[Ref, Tensor] = {}
        """Each variable's handle, by the tensor that reads it."""
        self._loaded = loaded
        if loaded:
            self._prefix = Names(name.partition("/")[0] for name in loaded).fresh("added") + "/"

    def free(self, name: str) -> str:
        if not isinstance(name, str) or valid_name(name) != name:
            raise InputError(f"a name starts with a letter or a digit and goes on with those or _./-, unlike {name!r}")
        if name in self._loaded or name in self.nodes:
            raise InputError(f"the name {name!r} is taken")
        return name

    def remember(self, tensor: Tensor) -> Tensor:
        self.tensors[tensor.ref] = tensor
        return tensor

    def readable_variable(self, name: str, value: Weight) -> Tensor:
        handle = self.variable(self.free(name), value)
        read = self.one("ReadVariableOp", handle, dtype=value.dtype, name=f"{self._prefix}{name}/read")
        self.handles[read.ref], self.tensors[handle.ref] = handle, read
        return read

    def op(self, op: str, /, *inputs: Any, name: str | None = None, after: Sequence[Tensor] = (), **attrs: Any) -> Any:
        schema = find_schema(op)
        if schema is None:
            raise InputError(f"TensorFlow has no op {op!r}")
        given = list(inputs)
        for index, (argument, x) in enumerate(zip(schema.inputs, inputs, strict=False)):
            if not (isinstance(x, Tensor) and x.builder is self and x.ref in self.handles):
                continue
            if argument.dtype is not None and argument.dtype == RESOURCE:
                given[index] = self.handles[x.ref]
                attrs = {"dtype": x.dtype, **attrs} if "dtype" in schema.attr_types else attrs
            elif after:  # The usual read may come before the assignments that this op waits for.
                given[index] = self.one("ReadVariableOp", x, after=after)
        _check_op(schema, given, attrs)
        result = super().op(op, *given, name=name, after=after, **attrs)
        return list(map(self.remember, result)) if isinstance(result, list) else self.remember(result)


def _dtype(spelling: Any) -> DType:
    try:
        dtype: DType = STRING if isinstance(spelling, str) and spelling == "string" else np.dtype(spelling)
        dtype = STRING if dtype.kind in "SU" else dtype
        tensorflow_number(dtype)
    except (TypeError, UnsupportedError):
        raise InputError(f"TensorFlow has no dtype {spelling!r}: use one such as 'float32' or 'string'") from None
    return dtype


def _array(value: Any, dtype: Any, what: str) -> Array:
    array = cast_harmlessly(value, None if dtype is None else _dtype(dtype), what)
    if dtype is None and array.dtype.kind == "i" and not isinstance(value, np.ndarray | np.generic):
        array = cast_harmlessly(array, INT32, what)
    return array.copy()


def _check_op(schema: OpSchema, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> None:
    """Refuse now what TensorFlow would refuse when it loads the model."""
    if unknown := [key for key in attrs if key not in schema.attr_types]:
        raise InputError(f"{schema.name} has no attribute {listing(unknown)}; it has {listing(schema.attr_types)}")
    required = schema.attr_types.keys() - schema.defaults.keys() - schema.implied_attrs
    if missing := sorted(required - attrs.keys()):
        raise InputError(f"{schema.name} needs the attribute {listing(missing)}")
    types = {key: _dtype(value) for key, value in attrs.items() if schema.attr_types[key] == "type"}
    for argument, given in zip(schema.inputs, inputs, strict=False):
        for x in given if isinstance(given, list | tuple) else (given,):
            if isinstance(x, Tensor):
                expected = types.setdefault(argument.type_attr, x.dtype) if argument.type_attr else argument.dtype
                if expected is not None and x.dtype != expected:
                    raise InputError(
                        f"the input {argument.name!r} of {schema.name} must be {name_of(expected)}, "
                        f"but {x.name!r} is {name_of(x.dtype)}: convert it with Cast"
                    )
