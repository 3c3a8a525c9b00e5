"""Write the small models in fuzz/seeds again. Needs TensorFlow and tf-keras: `python fuzz/make_seeds.py`."""

import io
import json
import shutil
import sys
import tempfile
import zipfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras
from google.protobuf.json_format import MessageToDict
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

SEEDS = Path(__file__).resolve().parent / "seeds"
v1 = tf.compat.v1


def fresh(name):
    shutil.rmtree(SEEDS / name, ignore_errors=True)
    (SEEDS / name).mkdir(parents=True)
    return SEEDS / name


def write_tfjs(name, arrays, **document):
    folder = fresh(name)
    entries = [{"name": key, "shape": list(a.shape), "dtype": a.dtype.name} for key, a in arrays.items()]
    (folder / "weights.bin").write_bytes(b"".join(a.tobytes() for a in arrays.values()))
    document.setdefault("weightsManifest", [{"paths": ["weights.bin"], "weights": entries}])
    (folder / "model.json").write_text(json.dumps(document, separators=(",", ":")))
    return folder


def without_debug_attrs(graph):
    for function in graph.library.function:
        function.ClearField("arg_attr")
    for node in [*graph.node, *(node for function in graph.library.function for node in function.node_def)]:
        node.ClearField("experimental_debug_info")
        node.attr.pop("_output_shapes", None)
    return graph


def network(x):
    y = tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d(x, np.ones((1, 1, 2, 2), "float32"), 1, "SAME"), [1.0, 2.0]))
    y = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * 2), (0, y))[1]
    return tf.math.top_k(tf.reshape(y[:, 0], [-1, 4]), 2).values


def frozen(lower_control_flow):
    function = tf.function(network, autograph=False).get_concrete_function(tf.TensorSpec([None, 2, 2, 2]))
    return without_debug_attrs(convert_variables_to_constants_v2(function, lower_control_flow).graph.as_graph_def())


def graphs():
    folder, graph = fresh("graphdef"), frozen(lower_control_flow=True)
    (folder / "graph.pb").write_bytes(graph.SerializeToString(deterministic=True))
    (folder / "graph.pbtxt").write_text(" ".join(str(frozen(lower_control_flow=False)).split()))

    graph = frozen(lower_control_flow=False)
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    constants = {node.name: node.attr["value"].tensor for node in nodes if node.op == "Const"}
    arrays = {name: tf.make_ndarray(tensor) for name, tensor in constants.items()}
    for tensor in constants.values():
        for field in ("tensor_content", "float_val", "int_val"):
            tensor.ClearField(field)
    topology = MessageToDict(graph)
    kernel, bias = (next(name for name, a in arrays.items() if a.shape == shape) for shape in ((1, 1, 2, 2), (2,)))
    attrs = {
        "strides": {"list": {"i": ["1"] * 4}},
        "padding": {"s": "U0FNRQ=="},
        "fused_ops": {"list": {"s": ["Qmlhc0FkZA==", "UHJlbHU="]}},
        "num_args": {"i": "2"},
    }
    topology["node"].append({"name": "fused", "op": "_FusedConv2D", "input": ["x", kernel, bias, bias], "attr": attrs})
    signature = {
        "inputs": {"x": {"name": "x:0", "dtype": "DT_FLOAT", "tensorShape": {"dim": [{"size": "-1"}] * 4}}},
        "outputs": {"a": {"name": "Identity:0"}, "b": {"name": "fused:0"}},
    }
    folder = write_tfjs(
        "tfjs-graph",
        arrays,
        modelTopology=topology,
        signature=signature,
        modelInitializer={"node": [{"name": "ready", "op": "NoOp"}]},
        userDefinedMetadata={"structuredOutputKeys": ["top", "map"]},
    )
    (folder / "metadata.yaml").write_text("task: detect\nnames:\n  0: cat\n  1: 'a dog''s'\n")


def examples():
    features = {
        "fixed": tf.io.FixedLenFeature([2], tf.float32),
        "steps": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True),
        "sparse": tf.io.VarLenFeature(tf.string),
        "ragged": tf.io.RaggedFeature(tf.int64),
    }
    with tf.Graph().as_default() as graph:
        tf.io.parse_example(v1.placeholder(tf.string, [None], "records"), features)
    (fresh("examples") / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))


def decoders():
    with tf.Graph().as_default() as graph:
        data = v1.placeholder(tf.string, [], "data")
        tf.raw_ops.DecodeImage(contents=data)
        tf.io.decode_png(data, channels=1)
        tf.io.decode_jpeg(data, channels=3, ratio=2)
        tf.audio.decode_wav(data)
        tf.io.decode_compressed(data, "GZIP")
        tf.io.decode_base64(data)
        tf.io.decode_csv(data, [0.0, "", 0])
        tf.strings.to_number(data)
        tf.raw_ops.UnicodeDecodeWithOffsets(input=data, input_encoding="UTF-8")
        tf.raw_ops.RegexReplace(input="a1 é中", pattern=data, rewrite="-")
        tf.raw_ops.RegexReplace(input="a1 é中", pattern=r"(\w)", rewrite=data)
    (fresh("decoders") / "graph.pb").write_bytes(graph.as_graph_def().SerializeToString(deterministic=True))


def tfjs_weights():
    entries = [
        {"name": "words", "shape": [2], "dtype": "string"},
        {"name": "q", "shape": [2], "dtype": "int32", "quantization": {"dtype": "uint8", "min": -1, "scale": 0.5}},
        {"name": "half", "shape": [1, 1], "dtype": "float32", "quantization": {"dtype": "float16"}},
        {"name": "flag", "shape": [], "dtype": "bool", "group": "optimizer"},
        {"name": "z", "shape": [1], "dtype": "complex64"},
    ]
    data = np.frombuffer(b"\1\0\0\0a\2\0\0\0bc" + bytes(range(13)), np.uint8)
    write_tfjs("tfjs-weights", {"": data}, weightsManifest=[{"paths": ["weights.bin"], "weights": entries}])


def table_model():
    shape = {"shape": {"dim": [{"size": "-1"}]}}
    nodes = []
    for name, dtype in (("size", "DT_FLOAT"), ("word", "DT_STRING")):
        nodes.append({"name": name, "op": "Placeholder", "attr": {"dtype": {"type": dtype}, "shape": shape}})
        nodes.append({"name": f"same_{name}", "op": "Identity", "input": [name]})
    write_tfjs("table-model", {}, modelTopology={"node": nodes})


def layers():
    kinds = keras.layers
    image, words = keras.Input((4, 4, 1)), keras.Input((3,))
    inner = keras.Sequential([kinds.Conv2D(2, 2, activation="relu"), kinds.BatchNormalization(), kinds.MaxPool2D()])
    seen = kinds.Flatten()(inner(kinds.ZeroPadding2D()(image)))
    read = kinds.Bidirectional(kinds.LSTM(1, return_sequences=True))(kinds.Embedding(3, 2, mask_zero=True)(words))
    read = kinds.GRU(1)(kinds.TimeDistributed(kinds.Dense(2))(read))
    model = keras.Model([image, words], kinds.Dense(2, "softmax")(kinds.Concatenate()([seen, read * 2])))

    def lean(config):
        idle = ("_initializer", "_regularizer", "_constraint", "module", "registered_name", "build_config")
        return {key: value for key, value in config.items() if not key.endswith(idle)}

    arrays = {weight.name.removesuffix(":0"): np.ones(weight.shape, "float32") for weight in model.weights}
    topology = {"keras_version": "2.15.0", "model_config": json.loads(model.to_json(), object_hook=lean)}
    folder = write_tfjs("tfjs-layers", arrays, modelTopology=topology)
    (folder / "metadata.json").write_text('{"labels": ["cat", "dog"], "imageSize": 4}')


def keras_files():
    import keras as keras3

    small = keras.Sequential([keras.Input((3, 2)), keras.layers.GRU(1), keras.layers.Dense(2)])
    small.save(fresh("keras-h5") / "model.h5")

    kinds = keras3.layers
    text, code = keras3.Input((1,), dtype="string"), keras3.Input((1,), dtype="int64")
    words = kinds.Embedding(4, 2)(kinds.TextVectorization(vocabulary=["a", "b"], output_sequence_length=2)(text))
    codes = kinds.IntegerLookup(vocabulary=[7], output_mode="one_hot")(code)
    joined = kinds.Concatenate()([kinds.Flatten()(words), kinds.Dropout(0.5)(codes, training=True)])
    keras3.Model([text, code], kinds.Dense(1)(joined)).save(fresh("keras-folder"), zipped=False)


def saved_models():
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        (vocabulary := Path("words.txt")).write_text("a\nb\n")
        module = tf.Module()
        module.scale = tf.Variable([1.0, 2.0])
        initializer = tf.lookup.TextFileInitializer(str(vocabulary), tf.string, -2, tf.int64, -1)
        module.table = tf.lookup.StaticHashTable(initializer, 0)
        serve = tf.function(lambda word: tf.gather(module.scale, module.table.lookup(word)), autograph=False)
        signature = serve.get_concrete_function(tf.TensorSpec([None], tf.string))
        tf.saved_model.save(module, str(fresh("savedmodel")), signature)

    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [None, 4], "x")
        parts = v1.fixed_size_partitioner(2)
        kernel = v1.get_variable(
            "kernel", (4, 2), initializer=tf.ones_initializer, partitioner=parts, use_resource=False
        )
        v1.Variable([b"a", b"bc"], name="words")
        y = tf.matmul(x, kernel)
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(fresh("savedmodel-v1")), {"x": x}, {"y": y})
        saver = v1.train.Saver(save_relative_paths=True)
        saver.save(session, str(fresh("checkpoint") / "model"), write_meta_graph=False)


def saft():
    sys.path.append(str(SEEDS.parents[1] / "tests"))
    from support.saft_models import MIXED, write_model

    folder = fresh("saft")
    write_model(folder / "lang_id.model", quantize=MIXED)
    write_model(folder / "network.fb", quantize=MIXED, bare=True)


def ppljs():
    data = {"weight": {"size": 4, "shape": [2, 2]}, "10": {"size": 1}, "2": {"size": 2}}
    edges = {"inputs": [{"name": "input"}], "outputs": [{"name": "output"}]}
    ops = [
        {"props": {"name": "first", "type": "Conv"}, **edges, "hostDataOffset": 1, "data": data},
        {"props": {"type": "Relu"}, "data": None},
        {"hostDataOffset": 0, "data": [{"size": 3}]},
    ]
    folder = fresh("ppljs")
    (folder / "model.json").write_text(json.dumps({"ops": ops}, separators=(",", ":")))
    (folder / "model.dat").write_bytes(np.arange(9, dtype="<f4").tobytes())


def tflite():
    sys.path.append(str(SEEDS.parents[1] / "tests"))
    from formats.tflite.read.test_ops import ASSEMBLED

    import modelport
    from support.tflite_models import assemble, convert, noise, packed

    def image(x):
        y = tf.nn.depthwise_conv2d(
            tf.nn.relu6(tf.nn.conv2d(x, noise(1, 1, 2, 2), 1, "SAME")), noise(2, 2, 2, 1), [1] * 4, "SAME"
        )
        return tf.nn.softmax(tf.reshape(tf.nn.max_pool2d(y, 2, 2, "VALID"), [-1, 2]) @ noise(2, 3))

    def loop(x):
        return tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: tf.math.erf(row), lambda: -row), x)

    folder, sparse = fresh("tflite"), noise(8, 16) * (noise(8, 16, seed=1) > 0.7)
    files = {
        "int8": convert(image, noise(1, 2, 2, 2), scheme="int8"),
        "flex": convert(loop, noise(2, 2), flex=True, _experimental_lower_tensor_list_ops=False),
        "sparse": convert(lambda x: x @ sparse, noise(1, 8), optimizations=[tf.lite.Optimize.EXPERIMENTAL_SPARSITY]),
    }
    for name, data in files.items():
        (folder / f"{name}.tflite").write_bytes(data)
    with zipfile.ZipFile(download := io.BytesIO(), "w") as archive:
        archive.writestr("model.tflite", convert(image, noise(1, 2, 2, 2)))
        archive.writestr("labels.txt", "a\nb\nc\n")
    modelport.load(download.getvalue()).save(folder / "labelled.tflite")
    # One of each op that the converter does not make: the recurrent ones, the detector's, and others.
    (folder / "rare.tflite").write_bytes(packed(assemble(list({case[0]: case for case in ASSEMBLED}.values()))))


for write in (graphs, examples, decoders, tfjs_weights, table_model, layers, keras_files, saved_models):
    write()
for write in (saft, ppljs, tflite):
    write()
