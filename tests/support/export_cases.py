"""Takes the op cases of `support.ops` through a writer."""

from dataclasses import replace

import tensorflow as tf

from modelport.formats.package import Package
from modelport.formats.tensorflow.read.graphdef import parse_graph
from modelport.formats.tfjs.write.graph_model import write as write_tfjs
from modelport.graph.ir import Signature, TensorSpec
from modelport.runtime.options import EngineOptions
from support.ops import Fed


def prepare(case, path, reference=None, *, write=write_tfjs, echoes=False):
    """Write the case's graph. Gives its inputs and TensorFlow's outputs (for `reference`, if given), by key.

    With `echoes`, each input is an output too, which shows a kernel that writes into its input.
    """
    built = graph, feeds, fetches, setup = _build(case, echoes)
    ours = replace(parse_graph(graph.as_graph_def().SerializeToString()), initializers=(setup,))
    outputs = {key: TensorSpec(name, None, None) for key, name in fetches.items()}
    signature = Signature({key: spec for key, (_, spec) in feeds.items()}, outputs)
    package = Package(format="graphdef", weights={}, graph=ours, signatures={"serving_default": signature})
    write(package, path, engine_options=EngineOptions())

    graph, feeds, fetches, setup = built if reference is None or reference is case else _build(reference)
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        session.run(setup)
        expected = session.run(fetches, {spec.name: array for array, spec in feeds.values()})
    return {key: array for key, (array, _) in feeds.items()}, expected


def _build(case, echoes=False):
    """As in real models, the first axis of each input is left free."""
    graph, feeds = tf.Graph(), {}

    def place(value):
        if isinstance(value, list) and any(isinstance(member, Fed) for member in value):
            return [place(member) for member in value]
        if not isinstance(value, Fed):
            return value
        array = value.array
        shape = (None, *array.shape[1:]) if array.ndim > 1 else array.shape
        placeholder = tf.compat.v1.placeholder(tf.string if array.dtype == object else array.dtype, shape)
        feeds[placeholder.op.name] = array, TensorSpec(placeholder.name, array.dtype, shape)
        return placeholder

    with graph.as_default():
        results = tf.nest.flatten(case.build(**{key: place(value) for key, value in case.arguments.items()}))
        results += [tf.identity(graph.get_tensor_by_name(spec.name)) for _, spec in feeds.values() if echoes]
        fetches = {f"y{index}": tf.convert_to_tensor(result).name for index, result in enumerate(results)}
        setup = tf.group(tf.compat.v1.tables_initializer(), tf.compat.v1.global_variables_initializer()).name
    return graph, feeds, fetches, setup
