import subprocess
import sys

import pytest
import tensorflow as tf
from google.protobuf import descriptor_pool
from tensorflow.core.protobuf import tensor_bundle_pb2  # noqa: F401 - registers its messages
from tensorflow.core.util import saved_tensor_slice_pb2  # noqa: F401 - likewise

import modelport
from modelport.formats.tensorflow import messages

ROOTS = {
    "SavedModel": "SavedModel",
    "VariableDef": "VariableDef",
    "AssetFileDef": "AssetFileDef",
    "BundleHeader": "BundleHeaderProto",
    "BundleEntry": "BundleEntryProto",
    "CheckpointState": "CheckpointState",
    "FingerprintDef": "FingerprintDef",
    "SavedTensorSlices": "SavedTensorSlices",
    "TrackableObjectGraph": "TrackableObjectGraph",
}
ON_THE_WIRE_ALIKE = {"endianness"}


def test_every_field_is_as_tensorflow_declares_it():
    theirs = descriptor_pool.Default().FindMessageTypeByName
    pending = [(messages.new(ours).DESCRIPTOR, theirs(f"tensorflow.{name}")) for ours, name in ROOTS.items()]
    seen = set()
    while pending:
        ours, original = pending.pop()
        if (ours.name, original.full_name) in seen:
            continue
        seen.add((ours.name, original.full_name))
        for field in ours.fields:
            if field.name == "spelled_out_asset":
                continue
            twin = original.fields_by_name[field.name]
            assert (field.number, field.is_repeated) == (twin.number, twin.is_repeated), field.full_name
            assert field.type == twin.type or field.name in ON_THE_WIRE_ALIKE, field.full_name
            if field.message_type:
                pending.append((field.message_type, twin.message_type))
            if field.enum_type:
                assert all(twin.enum_type.values_by_name[v.name].number == v.number for v in field.enum_type.values)
    assert {name for name, _ in seen} == messages.MESSAGES.keys()


def test_the_exported_constants_are_tensorflows():
    constants = [name for name in modelport.__all__ if name.isupper()]
    assert {"DEFAULT_SERVING_SIGNATURE_DEF_KEY", "CLASSIFY_OUTPUT_SCORES", "REGRESS_METHOD_NAME"} <= set(constants)
    assert {name: getattr(modelport, name) for name in constants} == {
        name: getattr(tf.saved_model, name) for name in constants
    }


@pytest.mark.parametrize("order", [("ours", "theirs"), ("theirs", "ours")], ids="-then-".join)
def test_modelport_and_tensorflow_share_a_process(order, tmp_path):
    builder = modelport.SavedModelBuilder()
    x = builder.placeholder("x", "float32", [])
    builder.add_signature("serving_default", {"x": x}, {"y": x * builder.variable("w", 3.0)})
    builder.save(tmp_path / "model")
    steps = {
        "ours": "import modelport; print(modelport.load(sys.argv[1]).run(2.0)['y'])",
        "theirs": "import tensorflow as tf; loaded = tf.saved_model.load(sys.argv[1]);"
        "print(loaded.signatures['serving_default'](x=tf.constant(2.0))['y'].numpy())",
    }
    script = "\n".join(["import sys", *(steps[step] for step in order)])
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "model"], capture_output=True, text=True)
    assert done.stdout.split() == ["6.0", "6.0"], done.stderr
