"""Table-driven comparison of ops with TensorFlow.

A test module under `tests/lowering/ops` lists `CASES` and runs each through `check`. TensorFlow builds the graph and
computes the expected values; modelport reads that GraphDef and runs it three ways: knowing every shape, knowing only
ranks, and with every input a constant.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytest
import tensorflow as tf

from modelport import ModelportError
from modelport.formats.tensorflow.read.graphdef import parse_graph
from modelport.graph.ir import Ref
from modelport.graph.traversal import reachable
from modelport.runtime.engine import Engine
from modelport.runtime.options import EngineOptions, Request

# Relative to the largest expected magnitude.
TOLERANCES = {
    "float16": 2e-3,
    "bfloat16": 2e-2,
    "float32": 1e-5,
    "complex64": 1e-5,
    "float64": 1e-12,
    "complex128": 1e-12,
}


@dataclass(frozen=True)
class Fed:
    """An input that arrives at run time. Any other argument is a constant of the graph, or an attribute."""

    array: np.ndarray


def fed(value, dtype=None):
    array = np.asarray(value, dtype)
    if array.dtype.kind in "SUO":
        items = np.asarray(value, object)
        encoded = [item.encode() if isinstance(item, str) else item for item in items.flat]
        array = np.array(encoded, object).reshape(items.shape)
    elif dtype is None and not isinstance(value, np.ndarray | np.generic):
        array = array.astype({"f": np.float32, "i": np.int32, "c": np.complex64}.get(array.dtype.kind, array.dtype))
    return Fed(array)


def random(*shape, dtype=np.float32, low=-2, high=2, seed=0):
    """A seeded, uniformly random input. Integers lie in [low, high), cut at 0 where they are unsigned."""
    generator = np.random.default_rng([seed, *shape])
    kind = np.dtype(dtype).kind
    if kind == "b":
        return Fed(np.asarray(generator.random(shape) < 0.5))
    if kind in "iu":
        return Fed(np.asarray(generator.integers(max(low, 0) if kind == "u" else low, high, shape)).astype(dtype))
    values = generator.uniform(low, high, shape)
    return Fed(np.asarray(values + 1j * generator.uniform(low, high, shape) if kind == "c" else values).astype(dtype))


@dataclass
class Case:
    ops: tuple[str, ...]
    """The ops that it is a test of. `check` makes sure that they run."""
    build: Any
    arguments: dict[str, Any]
    tolerance: float | None = None
    needs_shapes: bool = False
    """Lowering cannot do with ranks alone. The engine then compiles once per shape, as it does for empty inputs."""
    fails: str | None = None
    """TensorFlow rejects these inputs, and so must modelport, with a message that matches."""
    defers: bool = False
    """A rank is known only during the run, so some nodes are compiled then."""

    def __str__(self):
        return self.ops[0]


def case(op, /, *, tolerance=None, needs_shapes=False, fails=None, **arguments):
    """`tf.raw_ops.<op>(**arguments)`."""
    return Case((op,), getattr(tf.raw_ops, op), arguments, tolerance, needs_shapes, fails)


def graph_case(ops, build, /, *, tolerance=None, needs_shapes=False, fails=None, defers=False, **arguments):
    """`build(**arguments)` makes a TF1-style graph that uses `ops` (space-separated) and returns its results."""
    return Case(tuple(ops.split()), build, arguments, tolerance, needs_shapes, fails, defers)


def each(cases):
    """Parametrizes a test over `case`."""
    return pytest.mark.parametrize("case", cases, ids=[f"{case}-{index}" for index, case in enumerate(cases)])


def check(case):
    graph, feeds = tf.Graph(), {}

    def place(value):
        if isinstance(value, list) and any(isinstance(member, Fed) for member in value):
            return [place(member) for member in value]
        if not isinstance(value, Fed):
            return value
        dtype = tf.string if value.array.dtype == object else value.array.dtype
        placeholder = tf.compat.v1.placeholder(dtype, [None] * value.array.ndim)
        feeds[placeholder.name] = value.array
        return placeholder

    with graph.as_default():
        results = tf.nest.flatten(case.build(**{key: place(value) for key, value in case.arguments.items()}))
        fetches = [tf.convert_to_tensor(result).name for result in results]
        setup = [op.name for op in (tf.compat.v1.global_variables_initializer(), tf.compat.v1.tables_initializer())]
    ours = parse_graph(graph.as_graph_def().SerializeToString())
    ours = replace(ours, initializers=tuple(name for name in setup if ours.nodes[name].control))
    request = Request(tuple(map(Ref.parse, feeds)), tuple(map(Ref.parse, fetches)))
    used = {node.op for node in reachable(ours, [*(ref.node for ref in request.fetches), *ours.initializers])}
    assert used >= set(case.ops)

    with tf.compat.v1.Session(graph=graph, config=_session_config()) as session:
        session.run(setup)
        if case.fails:
            with pytest.raises(tf.errors.OpError):
                session.run(fetches, feeds)
        else:
            expected = session.run(fetches, feeds)

    arrays = list(feeds.values())
    for mode in ("shapes", "ranks", "constants"):
        if mode == "ranks" and case.needs_shapes:
            continue
        if case.fails:
            with pytest.raises(ModelportError, match=case.fails):
                _run(ours, request, arrays, mode, case.defers)
        else:
            _compare(_run(ours, request, arrays, mode, case.defers), expected, case.tolerance, mode)


def _session_config():
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


def _run(graph, request, arrays, mode, defers=False):
    engine = Engine(graph, EngineOptions(threads=1))
    if mode == "shapes":
        return engine.run(request, arrays)
    engine.initialize()
    feeds = arrays if mode == "constants" else [(array.dtype, (None,) * array.ndim) for array in arrays]
    return engine.compile(request, feeds, deferring=defers).run(arrays)[: len(request.fetches)]


def _compare(results, expected, tolerance, mode):
    assert len(results) == len(expected)
    for index, (result, wanted) in enumerate(zip(results, expected, strict=True)):
        assert_same(result, wanted, tolerance, f"output {index}, knowing {mode}")


def assert_same(result, expected, tolerance=None, label=""):
    expected = np.asarray(expected, object if isinstance(expected, bytes) else None)
    assert (result.dtype, result.shape) == (expected.dtype, expected.shape), label
    if expected.dtype.name not in TOLERANCES:
        found, wanted = result.tolist(), expected.tolist()
        assert found == wanted, f"{label}: {found!s:.300} is not {wanted!s:.300}"
        return
    relative = tolerance or TOLERANCES[expected.dtype.name]
    wide = np.complex128 if expected.dtype.kind == "c" else np.float64
    result, expected = result.astype(wide), expected.astype(wide)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(result, expected, rtol=0, atol=relative * scale, err_msg=label)
