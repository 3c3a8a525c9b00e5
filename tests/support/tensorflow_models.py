"""Has TensorFlow write models and checkpoints, and run the ones that modelport writes."""

from contextlib import contextmanager

import numpy as np
import tensorflow as tf

v1 = tf.compat.v1


@contextmanager
def session():
    with tf.Graph().as_default(), v1.Session() as opened:
        yield opened


def signature_def(inputs, outputs, method="tensorflow/serving/predict"):
    def infos(tensors):
        return {key: v1.saved_model.build_tensor_info(tensor) for key, tensor in tensors.items()}

    return v1.saved_model.build_signature_def(infos(inputs), infos(outputs), method)


def save_tf1(opened, path, inputs, outputs, *, tags=("serve",), as_text=False, **options):
    """Initializes the session's variables and saves it with one signature."""
    opened.run([v1.global_variables_initializer(), v1.tables_initializer()])
    builder = v1.saved_model.Builder(str(path))
    signatures = {"serving_default": signature_def(inputs, outputs)}
    builder.add_meta_graph_and_variables(opened, list(tags), signatures, **options)
    builder.save(as_text)
    return path


def save_tf2(path, function, *specs, **tracked):
    root = tf.Module()
    for name, value in tracked.items():
        setattr(root, name, value)
    tf.saved_model.save(root, str(path), signatures=tf.function(function).get_concrete_function(*specs))
    return path


def save_bundle(prefix, arrays, slices=None):
    """`slices` gives each array's `shape_and_slices`; `arrays` may then be a list of pairs that repeats a name."""
    pairs = list(arrays.items() if isinstance(arrays, dict) else arrays)
    tensors = [tf.constant(a, tf.string if a.dtype == object else None) for _, a in pairs]
    keys = [key for key, _ in pairs]
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=keys, shape_and_slices=slices or [""] * len(keys), tensors=tensors
    )
    return prefix


def run_in_tensorflow(path, inputs, signature="serving_default"):
    loaded = tf.saved_model.load(str(path))
    return call(loaded, inputs, signature)


def call(loaded, inputs, signature="serving_default"):
    results = loaded.signatures[signature](**{key: tf.constant(value) for key, value in inputs.items()})
    return {
        key: np.asarray(value.numpy(), object if value.dtype == tf.string else None) for key, value in results.items()
    }


def assert_same_results(results, expected, tolerance=1e-5):
    """Floats may differ by `tolerance` times the largest expected magnitude."""
    assert results.keys() == expected.keys()
    for key, wanted in expected.items():
        assert (results[key].dtype, results[key].shape) == (wanted.dtype, wanted.shape), key
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(results[key], wanted, rtol=0, atol=tolerance * np.abs(wanted).max(initial=0))
        else:
            np.testing.assert_array_equal(results[key], wanted)


def files_of(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)
