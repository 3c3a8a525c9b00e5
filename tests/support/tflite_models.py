"""Makes TFLite files, with TensorFlow's converter or operator by operator, and compares them with LiteRT."""

from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import modelport
from modelport.formats.tflite.schema import options_table


def noise(*shape, low=-1, high=1, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype)


def convert(function, *inputs, scheme=None, free_batch=False, **settings):
    """The converter's file for a function of these arrays. `settings` are further attributes of the converter."""
    import tensorflow as tf

    shapes = [(None, *x.shape[1:]) if free_batch else x.shape for x in inputs]
    specs = [tf.TensorSpec(s, tf.string if x.dtype == object else x.dtype) for s, x in zip(shapes, inputs, strict=True)]
    traced = tf.function(function, autograph=False).get_concrete_function(*specs)
    converter = tf.lite.TFLiteConverter.from_concrete_functions([traced])
    converter.optimizations = [tf.lite.Optimize.DEFAULT] if scheme else []
    if scheme == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if scheme in ("int8", "uint8", "int16"):
        converter.representative_dataset = lambda: [list(inputs)]
        converter.inference_input_type = converter.inference_output_type = getattr(tf, scheme)
        ops = tf.lite.OpsSet
        wide = ops.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide if scheme == "int16" else ops.TFLITE_BUILTINS_INT8]
    if settings.pop("flex", False):
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
    vars(converter).update(settings)
    return converter.convert()


@dataclass(eq=False)
class Slot:
    """A tensor to assemble: a constant with `data`, an input with `fed`, a state, or else a result."""

    shape: Any = ()
    dtype: Any = np.float32
    data: Any = None
    fed: Any = None
    scale: Any = None
    zero_point: Any = 0
    axis: int = 0
    fields: dict = field(default_factory=dict)
    """Further fields of the schema's tensor."""


def const(data, **more):
    return Slot(data.shape, data.dtype, data=data, **more)


def fed(data, **more):
    return Slot(data.shape, data.dtype, fed=data, **more)


def state(*shape, dtype=np.float32, **more):
    return Slot(shape, dtype, fields={"isVariable": True}, **more)


def operator(name, inputs, outputs=None, /, custom=None, **options):
    """Arrays among the inputs are constants. With `custom`, which holds its options, `name` is a custom op's."""
    return name, [const(x) if isinstance(x, np.ndarray) else x for x in inputs], outputs or [Slot()], custom, options


def _camel(name):
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))


def assemble(*subgraphs):
    """Each subgraph is an operator or a list of them. It takes the tensors that are fed, and gives the last results.

    Return the schema's object, which `packed` serializes.
    """
    model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[], buffers=[schema.BufferT()])
    for operators in subgraphs:
        operators = operators if isinstance(operators, list) else [operators]
        slots = list(dict.fromkeys(x for _, inputs, outputs, *_ in operators for x in (*inputs, *outputs) if x))
        graph = schema.SubGraphT(tensors=[_tensor(model, x, f"t{i}") for i, x in enumerate(slots)], operators=[])
        graph.inputs = [index for index, x in enumerate(slots) if x.fed is not None]
        for name, inputs, outputs, custom, options in operators:
            number = getattr(schema.BuiltinOperator, name if custom is None else "CUSTOM")
            code = schema.OperatorCodeT(min(number, 127), None if custom is None else name, 1, number)
            graph.outputs = [slots.index(x) for x in outputs]
            entry = schema.OperatorT(len(model.operatorCodes), [slots.index(x) if x else -1 for x in inputs])
            entry.outputs, entry.customOptions = graph.outputs, custom and list(custom)
            if options:
                table, suffix = options_table(name), "2" * name.startswith("STABLEHLO")
                setattr(
                    entry, f"builtinOptions{suffix}Type", getattr(getattr(schema, f"BuiltinOptions{suffix}"), table)
                )
                values = {_camel(key): value for key, value in options.items()}
                setattr(entry, f"builtinOptions{suffix}", getattr(schema, f"{table}T")(**values))
            model.operatorCodes.append(code)
            graph.operators.append(entry)
        model.subgraphs.append(graph)
    return model


def _tensor(model, slot, name):
    kind = getattr(schema.TensorType, np.dtype(slot.dtype).name.upper())
    tensor = schema.TensorT(**{"shape": list(slot.shape), "type": kind, "name": name, **slot.fields})
    if slot.data is not None:
        tensor.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(np.frombuffer(slot.data.tobytes(), np.uint8)))
    if slot.scale is not None:
        scale = np.atleast_1d(slot.scale).astype(np.float32)
        zero_point = np.broadcast_to(slot.zero_point, scale.shape).astype(np.int64)
        tensor.quantization = schema.QuantizationParametersT(
            scale=scale, zeroPoint=zero_point, quantizedDimension=slot.axis
        )
    return tensor


def packed(model, identifier=b"TFL3"):
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), identifier)
    return bytes(builder.Output())


def unpacked(data):
    return schema.ModelT.InitFromPackedBuf(data)


def inputs_of(operators):
    operators = operators if isinstance(operators, list) else [operators]
    return [x.fed for x in dict.fromkeys(x for _, inputs, *_ in operators for x in inputs if x) if x.fed is not None]


def in_litert(data, inputs, runs=1, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES"):
    """The outputs of the first subgraph after so many runs."""
    lite = Interpreter(model_content=data, experimental_op_resolver_type=OpResolverType[kernels])
    feeds = list(zip((detail["index"] for detail in lite.get_input_details()), inputs, strict=True))
    for index, value in feeds:
        lite.resize_tensor_input(index, value.shape)
    lite.allocate_tensors()
    for _ in range(runs):
        for index, value in feeds:
            lite.set_tensor(index, value)
        lite.invoke()
    results = [lite.get_tensor(detail["index"]) for detail in lite.get_output_details()]
    return [x.astype(object) if x.dtype.kind == "S" else x for x in results]


def in_modelport(model, inputs, runs=1):
    keys = model.signatures["serving_default"].inputs
    return list([model.run(dict(zip(keys, inputs, strict=True))) for _ in range(runs)][-1].values())


def assert_close(results, expected, tolerance=2e-5, steps=0):
    """Floats may be off by a share of the largest magnitude, and integers by so many steps."""
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), f"output {index}"
        if wanted.dtype.kind in "fc":
            limit = tolerance * np.abs(wanted).max(initial=0)
            np.testing.assert_allclose(result, wanted, rtol=0, atol=limit, err_msg=f"output {index}")
        elif steps:
            assert np.abs(result.astype(int) - wanted).max() <= steps, f"output {index}"
        else:
            assert result.tolist() == wanted.tolist(), f"output {index}"


def assert_as_litert(data, inputs, ops="", runs=1, kernels="BUILTIN_WITHOUT_DEFAULT_DELEGATES", **bounds):
    """The file has these ops, and modelport gives what LiteRT does. Return the model."""
    model = modelport.load(data)
    assert set(ops.split()) - model.summary()["ops"].keys() == set()
    assert_close(in_modelport(model, inputs, runs), in_litert(data, inputs, runs, kernels), **bounds)
    return model
