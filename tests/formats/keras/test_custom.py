"""Unknown layers fail late and together, and users can define them."""

import pickle

import numpy as np
import pytest

import modelport
from modelport import FormatError, UnsupportedError
from modelport.formats.custom_layers import registered_layers
from support.layer_models import assert_same, functional, input_layer, layer, load, run, sample, sequential

X = sample((2,))
A = sample((2,), 1, batch=2)


@pytest.fixture(autouse=True)
def restore_registry():
    before = dict(registered_layers)
    yield
    registered_layers.clear()
    registered_layers.update(before)


def chain(*entries):
    return sequential(input_layer("x", 2), *entries)


def test_everything_unknown_is_listed_at_once(tmp_path):
    inner = sequential(layer("Inner", "a"), layer("Innermost", "b"), name="steps")
    config = chain(
        layer("Dense", "dense", units=2, use_bias=False),
        layer("Block", "block"),
        layer("Lambda", "scaled", function=["4wEAAAA=", None, None]),
        sequential(layer("Activation", "act", activation="snake"), name="nested"),
        layer("TFOpLambda", "fft", function="signal.fft"),
        layer("TimeDistributed", "each", layer=inner),
        layer("RNN", "rnn", cell=layer("MinimalCell", "cell")),
        layer("Dense", "last", units=2, use_bias=False),
    )
    model = load(tmp_path, config, dict.fromkeys(["dense/kernel", "block/w", "dense_7/kernel", "last/kernel"], A))
    assert_same(model.run(X, outputs=["dense"]).values(), [X @ A])
    with pytest.raises(UnsupportedError) as caught:
        model.run(X)
    for part in (
        "layer('Block')",
        "layers={'scaled':",
        "'snake'",
        "'signal.fft'",
        "'Inner'",
        "'Innermost'",
        "'MinimalCell'",
    ):
        assert part in str(caught.value)
    assert not modelport.check(tmp_path).ok


def test_unknown_layers_inside_a_wrapper(tmp_path):
    inner = sequential(layer("Inner", "a"), layer("Innermost", "b"), name="steps")
    model = load(tmp_path, sequential(input_layer("x", 3, 2), layer("TimeDistributed", "each", layer=inner)))
    with pytest.raises(UnsupportedError, match=r"(?s)'Inner'.*'Innermost'"):
        model.run(sample((3, 2)))


def test_a_layer_behind_an_unknown_one_is_never_skipped(tmp_path):
    model = load(tmp_path, chain(layer("Block", "block"), layer("ReLU", "relu")))
    with pytest.raises(UnsupportedError, match="Block"):
        model.run({"block": X})


def test_a_registered_layer_with_weights(tmp_path):
    @modelport.register_layer("Affine")
    def affine(layer, x):
        return layer.op("MatMul", x, layer.weight("inner/kernel")) * layer.config["gainFactor"] + layer.weight("shift")

    weights = {"a/inner/kernel": A, "a/shift": A[0]}
    model = load(tmp_path, chain(layer("Custom>Affine", "a", gainFactor=3)), weights)
    registered_layers.clear()
    assert_same(run(pickle.loads(pickle.dumps(model)), [X]), [X @ A * 3 + A[0]])
    assert_same(run(model.with_weights({"a/shift": A[1]}), [X]), [X @ A * 3 + A[1]])


def test_one_lambda_is_replaced_for_one_model(tmp_path):
    config = chain(layer("Lambda", "first"), layer("Lambda", "second"))
    model = load(tmp_path, config, layers={"first": lambda _, x: x + 1, "Lambda": lambda _, x: x * 2})
    assert_same(run(model, [X]), [(X + 1) * 2])
    with pytest.raises(UnsupportedError, match="'first'"):
        load(tmp_path, config).run(X)


def test_a_plugin_replaces_a_lambda_but_no_standard_layer_of_that_name(tmp_path):
    modelport.register_layer("twice")(lambda _, x: x * 2)
    assert_same(run(load(tmp_path, chain(layer("Lambda", "twice"))), [X]), [X * 2])
    assert_same(run(load(tmp_path, chain(layer("ReLU", "twice"))), [X]), [np.maximum(X, 0)])


def test_a_custom_activation_in_a_recurrent_layer(tmp_path):
    entry = layer("SimpleRNN", "rnn", units=2, use_bias=False, activation="halved", batch_input_shape=[None, 2, 2])
    weights = {"rnn/kernel": A, "rnn/recurrent_kernel": A.T}
    model, x = load(tmp_path, sequential(entry), weights, layers={"halved": lambda _, x: x / 2}), sample((2, 2))
    assert_same(run(model, [x]), [(x[:, 1] @ A + (x[:, 0] @ A / 2) @ A.T) / 2])


@pytest.mark.parametrize("function", [lambda _, a, b: [a + b, a - b], lambda _, xs: [xs[0] + xs[1], xs[0] - xs[1]]])
def test_several_inputs_and_outputs(tmp_path, function):
    entries = [input_layer("a", 2), input_layer("b", 2), layer("Butterfly", "both", "a", "b")]
    model = load(tmp_path, functional(entries, [["both", 0, 1], ["both", 0, 0]]), layers={"Butterfly": function})
    results = model.run({"a": X, "b": 2 * X})
    assert list(results) == ["both:1", "both"]
    assert_same(results.values(), [-X, 3 * X])


def test_a_custom_layer_can_set_a_mask(tmp_path):
    def positive_steps(layer, x):
        return layer.set_mask(layer.op("ExpandDims", x, 2), layer.op("Greater", x, 0))

    config = chain(layer("Steps", "steps"), layer("GlobalAveragePooling1D", "mean"))
    model = load(tmp_path, config, layers={"Steps": positive_steps})
    assert_same(run(model, [[[-5.0, 3.0], [2.0, 4.0]]]), [[[3], [3]]])


def test_a_custom_layer_can_call_a_numpy_op(tmp_path, monkeypatch):
    from modelport.lowering.custom import CustomOp, registered_ops

    monkeypatch.setitem(registered_ops, "SortRows", CustomOp(np.sort))
    model = load(tmp_path, chain(layer("Sort", "sort")), layers={"Sort": lambda layer, x: layer.op("SortRows", x)})
    assert_same(run(model, [X]), [np.sort(X)])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda layer, x: X, "must return what layer.op gives, not ndarray"),
        (lambda layer: None, "must take the layer and 1 tensors"),
        (lambda layer, x: layer.op("Multiply", x, x), "no op 'Multiply'"),
        (lambda layer, x: x @ layer.weight("kernel"), "no single weight 'kernel' among 'mine/w'"),
    ],
)
def test_mistakes_name_the_layer(tmp_path, function, message):
    with pytest.raises(FormatError, match=f"layer 'mine' .*{message}"):
        load(tmp_path, chain(layer("Mine", "mine")), {"mine/w": A}, layers={"Mine": function})
