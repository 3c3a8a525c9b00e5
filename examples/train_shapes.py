"""Trains the model in `shapes/` on pictures that it draws, and draws `star.png`. Needs TensorFlow.

python examples/train_shapes.py
"""

import json
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from google.protobuf.json_format import MessageToDict
from PIL import Image, ImageDraw
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

HERE = Path(__file__).parent
SIZE = 32
CANVAS = 96

# Each outline is its corners' distances from the centre, at equal angles.
OUTLINES = {
    "circle": [1.0] * 48,
    "square": [1.0] * 4,
    "triangle": [1.0] * 3,
    "star": [1.0, 0.45] * 5,
}
LABELS = list(OUTLINES)


def draw(label, *, canvas, centre, radius, turn, ink, paper):
    distances = radius * np.array(OUTLINES[label])
    angles = turn + np.linspace(0, 2 * np.pi, len(distances), endpoint=False)
    corners = zip(centre[0] + distances * np.sin(angles), centre[1] - distances * np.cos(angles), strict=True)
    picture = Image.new("RGB", (canvas, canvas), paper)
    ImageDraw.Draw(picture).polygon(list(corners), fill=ink)
    return picture


def random_picture(label, random):
    ink = paper = np.zeros(3)
    while np.abs(ink - paper).sum() < 180:
        ink, paper = random.integers(0, 256, (2, 3))
    radius = random.uniform(0.28, 0.48) * CANVAS
    picture = draw(
        label,
        canvas=CANVAS,
        centre=random.uniform(radius, CANVAS - radius, 2),
        radius=radius,
        turn=random.uniform(0, 2 * np.pi),
        ink=tuple(ink),
        paper=tuple(paper),
    )
    pixels = np.asarray(picture.resize((SIZE, SIZE), Image.Resampling.BILINEAR))
    return np.clip(pixels + random.normal(0, random.uniform(0, 8), pixels.shape), 0, 255).astype(np.uint8)


def dataset(count, seed):
    random = np.random.default_rng(seed)
    classes = random.integers(len(LABELS), size=count)
    return np.stack([random_picture(LABELS[index], random) for index in classes]), classes


def train():
    keras.utils.set_random_seed(0)
    network = keras.Sequential(
        [
            keras.Input((SIZE, SIZE, 3)),
            keras.layers.Rescaling(1 / 127.5, offset=-1),
            keras.layers.Conv2D(12, 4, strides=2, activation="relu"),
            keras.layers.Conv2D(24, 3, strides=2, activation="relu"),
            keras.layers.Conv2D(32, 3, activation="relu"),
            keras.layers.GlobalMaxPooling2D(),
            keras.layers.Dense(len(LABELS), activation="softmax"),
        ]
    )
    examples, batch, epochs = 24_000, 64, 12
    rate = keras.optimizers.schedules.CosineDecay(6e-3, epochs * examples // batch)
    network.compile(keras.optimizers.Adam(rate), "sparse_categorical_crossentropy", metrics=["accuracy"])
    network.fit(*dataset(examples, seed=1), batch_size=batch, epochs=epochs, verbose=2)
    _, accuracy = network.evaluate(*dataset(2_000, seed=2), verbose=0)
    print(f"Accuracy on 2,000 new pictures: {accuracy:.1%}")
    return network


def export(network, folder):
    """Write a TF.js graph model: the frozen graph as JSON, with its constants moved to one shard."""

    @tf.function(input_signature=[tf.TensorSpec((None, SIZE, SIZE, 3), tf.int32, name="pixels")])
    def classify(pixels):
        return network(tf.cast(pixels, tf.float32))

    frozen = convert_variables_to_constants_v2(classify.get_concrete_function())
    graph = frozen.graph.as_graph_def()
    constants = {}
    for node in graph.node:
        node.ClearField("experimental_debug_info")
        if node.op == "Const":
            tensor = node.attr["value"].tensor
            constants[node.name] = tf.make_ndarray(tensor)
            for field in ("tensor_content", "float_val", "int_val"):
                tensor.ClearField(field)

    def describe(tensor):
        return {
            "name": tensor.name,
            "dtype": {tf.int32: "DT_INT32", tf.float32: "DT_FLOAT"}[tensor.dtype],
            "tensorShape": MessageToDict(tensor.shape.as_proto()),
        }

    weights = [{"name": name, "shape": array.shape, "dtype": array.dtype.name} for name, array in constants.items()]
    document = {
        "format": "graph-model",
        "generatedBy": f"TensorFlow {tf.__version__}",
        "convertedBy": "examples/train_shapes.py",
        "signature": {
            "inputs": {"pixels": describe(frozen.inputs[0])},
            "outputs": {"probabilities": describe(frozen.outputs[0])},
        },
        "userDefinedMetadata": {"labels": LABELS},
        "modelTopology": MessageToDict(graph),
        "weightsManifest": [{"paths": ["group1-shard1of1.bin"], "weights": weights}],
    }
    folder.mkdir(exist_ok=True)
    (folder / "model.json").write_text(json.dumps(document, sort_keys=True) + "\n")
    (folder / "group1-shard1of1.bin").write_bytes(b"".join(array.tobytes() for array in constants.values()))


if __name__ == "__main__":
    export(train(), HERE / "shapes")
    star = draw("star", canvas=512, centre=(256, 272), radius=220, turn=0.1, ink=(250, 200, 40), paper=(25, 45, 110))
    star.resize((128, 128), Image.Resampling.LANCZOS).save(HERE / "star.png", optimize=True)
