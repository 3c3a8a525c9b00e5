import struct

import cramjam
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes

import modelport
from modelport import FormatError, InputError, LimitError, UnsupportedError
from modelport.formats.tensorflow import table
from modelport.graph.tensor_proto import read_varint, varint
from support.tensorflow_models import files_of, floats, save_bundle, session, v1

NUMERIC = """bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"""
DTYPES = [*map(np.dtype, NUMERIC.split()), np.dtype(ml_dtypes.bfloat16), np.dtype(object)]
DATA = "model.data-00000-of-00001"


def sample(dtype, shape, seed=0):
    generator, size = np.random.default_rng(seed), int(np.prod(shape))
    if dtype.kind == "O":
        return np.array([generator.bytes(n) for n in generator.integers(0, 200, size)], object).reshape(shape)
    if dtype.kind == "b":
        return np.asarray(generator.random(shape) < 0.5)
    return np.frombuffer(generator.bytes(size * dtype.itemsize), dtype).reshape(shape)


def assert_identical(found, expected):
    assert sorted(found) == sorted(expected)
    for name, array in expected.items():
        got = np.asarray(found[name], object if array.dtype == object else None)
        assert (got.dtype, got.shape) == (array.dtype, array.shape), name
        assert got.tolist() == array.tolist() if array.dtype == object else got.tobytes() == array.tobytes(), name


def read_in_tensorflow(path):
    reader = tf.train.load_checkpoint(str(path))
    prefix = tf.train.latest_checkpoint(str(path))
    types = reader.get_variable_to_dtype_map()
    tensors = tf.raw_ops.RestoreV2(
        prefix=prefix, tensor_names=list(types), shape_and_slices=[""] * len(types), dtypes=list(types.values())
    )
    return {name: tensor.numpy() for name, tensor in zip(types, tensors, strict=True)}


@pytest.fixture
def small(tmp_path):
    return save_bundle(
        tmp_path / "model", {"bias": floats(4), "kernel": floats(3, 4), "words": sample(DTYPES[-1], (3,))}
    )


def test_every_dtype_and_shape(tmp_path):
    shapes = [(), (0,), (3,), (2, 0, 3), (2, 3, 5)]
    arrays = {f"{dtype}/{shape}": sample(dtype, shape) for dtype in DTYPES for shape in shapes}
    model = modelport.load(save_bundle(tmp_path / "model", arrays))
    assert model.format == "checkpoint"
    assert_identical(model.weights, arrays)
    with pytest.raises(UnsupportedError, match="variables but no graph"):
        model.run({})


def test_found_by_prefix_folder_or_any_file(tmp_path):
    with session() as opened:
        v1.get_variable("w", initializer=floats(2))
        opened.run(v1.global_variables_initializer())
        saver = v1.train.Saver()
        saver.save(opened, str(tmp_path / "old" / "model.ckpt"), global_step=9)
        opened.run(v1.global_variables()[0].assign([1, 2]))
        saver.save(opened, str(tmp_path / "old" / "model.ckpt"), global_step=10)
    folder = (tmp_path / "old").rename(tmp_path / "moved")
    suffixes = ("", ".index", ".meta", ".data-00000-of-00001")
    for source in (folder, folder / "checkpoint", *(folder / f"model.ckpt-10{suffix}" for suffix in suffixes)):
        assert modelport.load_weights(source)["w"].tolist() == [1, 2], source
    (folder / "checkpoint").unlink()
    with pytest.raises(InputError, match=r"2 checkpoints: 'model.ckpt-10', 'model.ckpt-9'"):
        modelport.load(folder)


def test_object_checkpoint_can_be_changed_and_restored(tmp_path):
    saved = tf.train.Checkpoint(w=tf.Variable([1.0, 2.0]), rows=iter(tf.data.Dataset.range(3)))
    model = modelport.load(saved.save(str(tmp_path / "ckpt")))
    model.with_weights({"w/.ATTRIBUTES/VARIABLE_VALUE": [5, 6]}).save(tmp_path / "out", "checkpoint")
    restored = tf.train.Checkpoint(w=tf.Variable([0.0, 0.0]))
    restored.restore(tf.train.latest_checkpoint(tmp_path / "out")).expect_partial()
    assert restored.w.numpy().tolist() == [5, 6]


def test_shards(tmp_path):
    arrays = {"a": floats(5), "b": floats(6), "c": floats(7)}
    parts = [str(save_bundle(tmp_path / f"part{name}", {name: array})) for name, array in arrays.items()]
    tf.raw_ops.MergeV2Checkpoints(checkpoint_prefixes=parts, destination_prefix=str(tmp_path / "all"))
    assert_identical(modelport.load_weights(tmp_path), arrays)
    (tmp_path / "all.data-00001-of-00003").unlink()
    assert_identical(modelport.load_weights(tmp_path, ["a", "c"]), {"a": arrays["a"], "c": arrays["c"]})
    with pytest.raises(FormatError, match=r"'b' cannot be read.*all.data-00001-of-00003 is missing"):
        modelport.load_weights(tmp_path)


def test_sliced_variables(tmp_path):
    tall, words = floats(9000, 3), sample(DTYPES[-1], (2, 4))
    cuts = [(0, 63), (63, 1), (64, 8128), (8192, 808)]
    pairs = [("tall", tall[start : start + n]) for start, n in cuts] + [("w", words[:, :1]), ("w", words[:, 1:])]
    slices = [f"9000 3 {start},{n}:-" for start, n in cuts] + ["2 4 0,2:0,1", "2 4 0,2:1,3"]
    assert_identical(modelport.load_weights(save_bundle(tmp_path / "a", pairs, slices)), {"tall": tall, "w": words})
    with pytest.raises(FormatError, match=r"'tall'.*hold 189 of 27,000 values"):
        modelport.load_weights(save_bundle(tmp_path / "b", pairs[:1], slices[:1]))


def test_snappy_blocks(small):
    expected = modelport.load_weights(small)
    index = small.with_suffix(".index")
    data = index.read_bytes()
    end = read_varint(data[-table.FOOTER_BYTES :], 0)[0]  # The one data block ends where the next block starts.

    def stored(block, kind):
        return block + kind + struct.pack("<I", table.checksum(block + kind))

    packed = bytes(cramjam.snappy.compress_raw(data[: end - 5]))
    handle = varint(0) + varint(len(packed))
    listing = bytes([0, 1, len(handle)]) + b"z" + handle + struct.pack("<II", 0, 1)
    handles = 2 * (varint(len(packed) + 5) + varint(len(listing)))
    rewritten = stored(packed, b"\1") + stored(listing, b"\0") + handles.ljust(40, b"\0") + table.INDEX_MAGIC
    index.unlink()
    index.write_bytes(rewritten)
    assert_identical({"bias": tf.train.load_variable(str(small), "bias")}, {"bias": expected["bias"]})
    assert_identical(modelport.load_weights(small), expected)


def test_listing_reads_only_the_index(small):
    (small.parent / DATA).unlink()
    model = modelport.load(small)
    assert list(model.weights) == ["bias", "kernel", "words"]
    assert model.summary()["format"] == "checkpoint"


def test_a_weight_is_a_view_of_the_file(small):
    weights = modelport.load(small).weights
    assert np.shares_memory(weights["kernel"], weights["kernel"])
    assert not weights["kernel"].flags.writeable


LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        (DATA, lambda b: b[:20] + b"\1\2\3" + b[23:], rf"'kernel' in .*{DATA} is damaged: its checksum"),
        (DATA, lambda b: b[:-1] + bytes([b[-1] ^ 1]), rf"'words' in .*{DATA} is damaged: its checksum"),
        (DATA, lambda b: b[:30], r"'kernel'.*ends at byte 64, but the file has only 30"),
        (DATA, lambda b: LFS, r"'bias'.*git lfs pull"),
        ("model.index", lambda b: LFS, r"model.index.*git lfs pull"),
        ("model.index", lambda b: b[:-9], r"model.index is not a whole checkpoint index"),
        ("model.index", lambda b: b[:12] + b"??" + b[14:], r"model.index is damaged.*checksum"),
    ],
)
def test_damage_is_named(small, file, damage, message):
    path = small.parent / file
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(FormatError, match=message):
        modelport.load_weights(small)
    assert not modelport.check(small).ok


def test_missing_index_and_limit(small, tmp_path):
    with pytest.raises(LimitError, match="tensor_bytes"):
        modelport.load_weights(small, ["kernel"], limits={"tensor_bytes": 47})
    small.with_suffix(".index").unlink()
    with pytest.raises(FormatError, match=r"index 'model.index' is missing"):
        modelport.load(tmp_path / DATA)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    specs=st.dictionaries(
        st.text(min_size=1, max_size=12).filter(lambda name: "\0" not in name),
        st.tuples(st.sampled_from(DTYPES), array_shapes(min_dims=0, min_side=0, max_dims=4, max_side=4)),
        min_size=1,
        max_size=20,
    ),
    shard_size=st.none() | st.integers(1, 2000),
)
def test_what_is_written_reads_back(tmp_path_factory, specs, shard_size):
    arrays = {name: sample(dtype, shape, seed) for seed, (name, (dtype, shape)) in enumerate(specs.items())}
    path = tmp_path_factory.mktemp("written") / "checkpoint"
    modelport.save_weights(arrays, path, "checkpoint", shard_size=shard_size)
    assert_identical(modelport.load_weights(path), arrays)
    assert_identical(read_in_tensorflow(path), arrays)


def test_an_index_of_many_blocks(tmp_path):
    arrays = {f"{n * 7919 % 3001}/{'long' * 40}": np.int32(n) for n in range(3000)}
    modelport.save_weights(arrays, tmp_path / "many", "checkpoint")
    assert (tmp_path / "many" / "variables.index").stat().st_size > 2**19
    reader = tf.train.load_checkpoint(str(tmp_path / "many"))
    assert {name: reader.get_tensor(name) for name in arrays} == arrays == modelport.load_weights(tmp_path / "many")


def test_written_bytes_depend_only_on_the_values(tmp_path):
    a, b = floats(3, 4), np.arange(5, dtype=np.int16)
    modelport.save_weights({"a": a, "b": b}, tmp_path / "one", "checkpoint", shard_size=50)
    modelport.save_weights(
        {"b": b.astype(">i2"), "a": np.asfortranarray(a)}, tmp_path / "two", "checkpoint", shard_size=50
    )
    assert files_of(tmp_path / "one") == files_of(tmp_path / "two")
    assert sorted(len(data) for name, data in files_of(tmp_path / "one").items() if ".data-" in name) == [10, 48]


@pytest.mark.parametrize(
    ("arrays", "options", "error", "message"),
    [
        ({"": floats(1)}, {}, UnsupportedError, "cannot be empty"),
        ({"when": np.zeros(1, "datetime64[s]")}, {}, UnsupportedError, "'when' cannot go in a checkpoint"),
        ({"w": floats(1)}, {"shard_size": 0}, InputError, "positive number"),
    ],
)
def test_refused_writes_leave_nothing(tmp_path, arrays, options, error, message):
    with pytest.raises(error, match=message):
        modelport.save_weights(arrays, tmp_path / "out", "checkpoint", **options)
    assert not list(tmp_path.iterdir())
