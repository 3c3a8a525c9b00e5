import pytest
import tensorflow as tf

from modelport.engine.engine import Engine
from modelport.engine.options import EngineOptions, Request
from modelport.formats.tensorflow.graphdef import parse_graph
from modelport.graph.ir import Ref
from support.networks import Network
from support.ops import assert_same


@pytest.mark.parametrize("seed", range(60))
def test_tuning_keeps_tensorflows_results(seed):
    network = Network(seed)
    config = tf.compat.v1.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default() as graph, tf.compat.v1.Session(config=config) as session:
        outputs = network.build(tf.compat.v1.placeholder(tf.float32, network.shape, "x"))
        expected = session.run(outputs, {"x:0": network.image})
    engine = Engine(parse_graph(graph.as_graph_def().SerializeToString()), EngineOptions(threads=1))
    request = Request((Ref("x"),), tuple(Ref.parse(y.name) for y in outputs))
    for shape in (network.shape, (None, *network.shape[1:]), (None, None, None, network.shape[3])):
        results = engine.compile(request, [(network.image.dtype, shape)]).run([network.image])
        for y, result, wanted in zip(outputs, results, expected, strict=True):
            assert_same(result, wanted, 1e-4, f"{y.name}, knowing {shape}")
