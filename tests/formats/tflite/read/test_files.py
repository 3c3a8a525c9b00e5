"""TFLite files as they are shipped: signatures, metadata, bundles, ops of other origin, and damage."""

import io
import json
import pickle
import re
import zipfile

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers

import modelport
from modelport import FormatError, InputError, LimitError, UnsupportedError
from support.commands import invoke
from support.needs import corpus_case
from support.tflite_models import (
    Slot,
    assemble,
    assert_close,
    const,
    convert,
    fed,
    in_modelport,
    noise,
    operator,
    packed,
    unpacked,
)

X = noise(1, 4)


def dense():
    hidden = Slot((1, 3))
    layer = operator("FULLY_CONNECTED", [fed(X), noise(3, 4), noise(3)], [hidden], fused_activation_function=1)
    return assemble([layer, operator("SOFTMAX", [hidden], [Slot((1, 3))], beta=1.0)])


def with_signature(model, inputs, outputs):
    ends = ([schema.TensorMapT(key, index) for key, index in side.items()] for side in (inputs, outputs))
    model.signatureDefs = [schema.SignatureDefT(*ends, "serving_default", 0)]
    return packed(model)


def zipped(files, before=b""):
    with zipfile.ZipFile(whole := io.BytesIO(before), "a") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return whole.getvalue()


def test_tensors_without_names_are_keyed_by_position():
    model = dense()
    for tensor in model.subgraphs[0].tensors:
        tensor.name = None
    signature = modelport.load(packed(model)).signatures["serving_default"]
    assert (list(signature.inputs), list(signature.outputs)) == (["input_0"], ["output_0"])


def test_an_inner_tensor_goes_by_its_name():
    hidden = modelport.load(packed(dense())).run(X, outputs=["t3"])["t3"]
    assert_close([hidden], [np.maximum(X @ noise(3, 4).T + noise(3), 0)])


def test_a_stale_signature_leads_to_the_graph_s_own_ends():
    ends = [fed(np.uint8([[130]]), scale=0.5, zero_point=128), fed(np.uint8([[6]]), scale=0.5)]
    inner, total = [Slot(dtype=np.int8, scale=0.5) for _ in ends], Slot(dtype=np.int8, scale=0.5)
    conversions = [operator("QUANTIZE", [end], [slot]) for end, slot in zip(ends, inner, strict=True)]
    last = operator("QUANTIZE", [total], [Slot(dtype=np.uint8, scale=0.5, zero_point=128)])
    data = with_signature(assemble([*conversions, operator("SUB", inner, [total]), last]), {"b": 3, "a": 1}, {"y": 4})
    result = modelport.load(data).run({"a": ends[0].fed, "b": ends[1].fed})["y"]
    assert (result.dtype, result.tolist()) == (np.uint8, [[124]])
    assert "would ignore what it is fed" in str(modelport.check(data))


def test_inspect_shows_scales_metadata_and_the_file_s_own_ops():
    shown = invoke("inspect", corpus_case("tflite-uint8-mobilenet-labels").model).stdout
    assert re.search(r"input +uint8 +\[1, 224, 224, 3\] +scale 0\.0078125, zero point 128", shown)
    assert "CONV_2D 15" in shown and "'background', 'tench'" in shown and "mean: (127.5)" in shown


@pytest.mark.parametrize(
    ("name", "count", "first"),
    [
        ("tflite-float-mobilenet-metadata", 1001, "background"),
        ("tflite-float-text-vocabulary", 2, "Negative"),
        ("tflite-int8-yolov8", 80, "person"),
        ("tflite-ssd-uint8-postprocess", 90, "person"),
    ],
)
def test_labels_come_from_the_packed_files(name, count, first):
    labels = modelport.load(corpus_case(name).model).labels
    assert (len(labels), labels[0]) == (count, first)


def test_normalization_gives_the_pixel_range():
    model = modelport.load(corpus_case("tflite-float-mobilenet-metadata").model)
    assert model.summary()["image"]["pixel_range"] == [-1, 1]


def test_labels_beside_the_file_count_in_a_zip_too():
    download = zipped({"model_unquant.tflite": packed(dense()), "labels.txt": "0 a\n1 b\n2 c\n"})
    assert list(modelport.load(download).labels) == ["a", "b", "c"]


def test_a_bundle_lists_its_members_and_a_path_opens_one(tmp_path):
    members = {"detector.tflite": packed(dense()), "mesh.tflite": packed(dense()), "geometry.binarypb": b"\1"}
    (bundle := tmp_path / "face.task").write_bytes(zipped(members, b"\0\0"))
    with pytest.raises(InputError, match=r"holds 2 models: 'detector\.tflite', 'mesh\.tflite'"):
        modelport.load(bundle)
    assert modelport.load(bundle / "mesh.tflite").format == "tflite"


def test_it_pickles():
    model = modelport.load(packed(dense()))
    assert_close(in_modelport(pickle.loads(pickle.dumps(model)), [X]), in_modelport(model, [X]))


def test_buffers_may_follow_the_flatbuffer():
    model, expected = dense(), in_modelport(modelport.load(packed(dense())), [X])
    data, model.buffers[1] = model.buffers[1].data.tobytes(), schema.BufferT(offset=4096, size=48)
    assert_close(in_modelport(modelport.load(packed(model).ljust(4096, b"\0") + data), [X]), expected)


def test_flex_ops_are_tensorflow_s():
    def function(x, words):
        return [tf.math.erf(x), tf.strings.lower(words), tf.roll(x, 1, 1), tf.math.cumprod(x, 1, reverse=True)]

    inputs = [X, np.array([b"a", b"Bc"], object)]
    model = modelport.load(convert(function, *inputs, flex=True))
    assert {"FlexErf", "FlexStringLower", "FlexCumprod"} <= model.summary()["ops"].keys()
    assert_close(in_modelport(model, inputs), [y.numpy() for y in function(*inputs)])


def test_a_tensorflow_op_that_was_left_as_a_custom_one_runs():
    model = modelport.load(convert(lambda x: tf.math.cumprod(x, 1, reverse=True), X, allow_custom_ops=True))
    assert_close(in_modelport(model, [X]), [np.cumprod(X[:, ::-1], 1)[:, ::-1]])


def test_a_flex_op_that_writes_files_is_refused():
    def save(x):
        with tf.control_dependencies([tf.raw_ops.WriteFile(filename="nowhere", contents="")]):
            return x + 1

    with pytest.raises(UnsupportedError, match="files outside the model"):
        modelport.load(convert(save, X, flex=True)).run(X)


@pytest.mark.parametrize(
    ("options", "keywords"),
    [
        (flexbuffers.Dumps({"name": "a", "gain": 2.0, "sizes": [1, 2]}), {"name": "a", "gain": 2.0, "sizes": (1, 2)}),
        (b"\1\0\0\0", {"custom_options": b"\1\0\0\0"}),
    ],
)
def test_a_custom_op_fails_late_until_it_is_defined(options, keywords):
    data = packed(assemble(operator("Mine", [fed(X)], [Slot(), Slot(dtype=np.int32)], custom=options)))
    with pytest.raises(UnsupportedError, match=r"register_op\('Mine'\)"):
        modelport.load(data).run(X)
    given = {}
    results = modelport.load(data, ops={"Mine": lambda x, **attrs: given.update(attrs) or (-x, x > 0)}).run(X)
    assert_close(results.values(), [-X, (X > 0).astype(np.int32)])
    assert given == keywords


@pytest.mark.parametrize(
    ("case", "words"),
    [
        (operator("FULLY_CONNECTED", [fed(X), noise(3, 4)], weights_format=1), "with the option weights_format"),
        (operator("ADD", [fed(X), X], fused_activation_function=4), "with the fused activation TANH"),
        (operator("SKIP_GRAM", [fed(X)], ngram_size=2), "SKIP_GRAM"),
    ],
)
def test_what_is_not_translated_opens_and_fails_when_it_is_run(case, words):
    model = modelport.load(packed(assemble(case)))
    with pytest.raises(UnsupportedError, match=words):
        model.run(X)


@pytest.mark.parametrize(
    ("path", "value", "words"),
    [
        ("version", 2, r"Model\.version is 2"),
        ("subgraphs", [], r"Model\.subgraphs is empty"),
        ("subgraphs.0.inputs", [9], r"subgraphs\[0\]\.inputs names tensor 9"),
        ("subgraphs.0.inputs", [], r"operators\[0\]\.inputs names 't0', which no earlier operator writes"),
        ("subgraphs.0.operators.1.outputs", [3], r"operators\[1\]\.outputs names 't3', which has a value already"),
        ("subgraphs.0.operators.1.opcodeIndex", 7, r"operators\[1\]\.opcode_index is 7"),
        ("subgraphs.0.operators.1.builtinOptions.beta", 0, r"builtin_options\.beta is missing or zero"),
        ("subgraphs.0.operators.1.opcodeIndex", 0, r"operators\[1\]\.inputs has 1 tensors"),
        ("subgraphs.0.operators.0.inputs", [0, -1, 2], r"operators\[0\]\.inputs omits a tensor"),
        ("subgraphs.0.operators.0.builtinOptions.fusedActivationFunction", 9, "fused_activation_function is 9"),
        ("subgraphs.0.tensors.1.buffer", 9, r"tensors\[1\]\.buffer is 9"),
        ("subgraphs.0.tensors.1.shape", [3, 5], r"tensors\[1\]\.buffer has 48 bytes"),
        ("subgraphs.0.tensors.0.shape", [-1, 4], r"tensors\[0\]\.shape is \[-1, 4\]"),
        ("subgraphs.0.tensors.0.shapeSignature", [-1], r"tensors\[0\]\.shape_signature has 1 sizes"),
        ("subgraphs.0.tensors.3.type", 99, r"tensors\[3\]\.type is 99"),
        ("subgraphs.0.tensors.3.type", 2, r"tensors\[3\]\.type is INT32"),
        ("metadata", [schema.MetadataT("TFLITE_METADATA", 1)], "the header of ModelMetadata"),
    ],
)
def test_an_altered_field_is_named(path, value, words):
    owner = model = dense()
    *steps, field = path.split(".")
    for step in steps:
        owner = owner[int(step)] if step.isdecimal() else getattr(owner, step)
    setattr(owner, field, value)
    with pytest.raises(FormatError, match=words):
        modelport.load(packed(model))


def test_a_subgraph_that_calls_itself_is_refused():
    flag = fed(np.array(True))
    loop = operator("IF", [flag, flag], [Slot(dtype=bool)], then_subgraph_index=0, else_subgraph_index=0)
    with pytest.raises(FormatError, match="then_subgraph_index names a subgraph that calls itself"):
        modelport.load(packed(assemble(loop)))


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    """Only padding may be missing, or all of the packed files, which is then a warning."""
    modelport.load(zipped({"m.tflite": packed(dense()), "labels.txt": "a\nb\nc"})).save(path := tmp_path / "m.tflite")
    data = path.read_bytes()
    for length in range(1, len(data)):
        path.write_bytes(data[:length])
        if length == data.index(b"PK\3\4"):
            with pytest.warns(UserWarning, match="not packed with the model"):
                modelport.load(path)
            continue
        with pytest.raises(FormatError, match=r"Model|AssociatedFile"):
            modelport.load(path)


def test_an_enormous_state_or_sparse_constant_is_refused_unread():
    case = operator("ADD", [fed(X), Slot((2**20, 2**20), fields={"isVariable": True})])
    with pytest.raises(LimitError, match="tensor_bytes"):
        modelport.load(packed(assemble(case)))


def test_check_finds_damage_in_sparse_weights():
    model = unpacked(corpus_case("tflite-sparse-face-detection").model.read_bytes())
    sparsity = next(tensor.sparsity for tensor in model.subgraphs[0].tensors if tensor.sparsity)
    sparsity.dimMetadata[-1].arrayIndices.values = np.full_like(sparsity.dimMetadata[-1].arrayIndices.values, 255)
    assert "array_indices lies outside" in str(modelport.check(packed(model)))


def test_convert_reports_on_a_quantized_model(tmp_path):
    x, weights = fed(np.int8([[1, 2]]), scale=0.1), const(np.int8([[1, 2]]), scale=0.5)
    case = operator("FULLY_CONNECTED", [x, weights], [Slot((1, 1), np.int8, scale=0.25, zero_point=-3)])
    (source := tmp_path / "in.tflite").write_bytes(packed(assemble(case)))
    report = json.loads(invoke("convert", source, tmp_path / "out.tflite", "--json").stdout)
    assert report["runtime"] == "LiteRT" and report["differences"][0]["largest"] <= 0.25
    (spec,) = modelport.load(tmp_path / "out.tflite").signatures["serving_default"].outputs.values()
    assert (spec.dtype, spec.scale, spec.zero_point) == (np.int8, 0.25, -3)
