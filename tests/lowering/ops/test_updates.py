import numpy as np
import tensorflow as tf

from support.ops import case, check, each, fed, graph_case, random

raw, v1 = tf.raw_ops, tf.compat.v1
TABLE = random(4, 3)


def changed(change, use_resource, **inputs):
    variable = v1.Variable(TABLE.array, use_resource=use_resource)
    with tf.control_dependencies([change(variable, **inputs)]):
        return variable.read_value()


def summed_in_place(x):
    total = raw.TemporaryVariable(shape=[4, 3], dtype=x.dtype, var_name="total")
    total = raw.AssignAdd(ref=raw.Assign(ref=total, value=x, validate_shape=False), value=x * x)
    return raw.DestroyTemporaryVariable(ref=total, var_name="total")


def in_place(op, rows):
    """On a copy, since TensorFlow would write into the fed array."""
    return graph_case(op, lambda x, **rest: getattr(raw, op)(x=-x, **rest), x=TABLE, i=fed(rows), v=random(2, 3))


def on_variables(op, change, **inputs):
    kinds = (("", False), ("Resource", True))
    return [graph_case(kind + op, changed, change=change, use_resource=flag, **inputs) for kind, flag in kinds]


def scatter(op):
    def change(variable, **inputs):
        if variable.dtype._is_ref_dtype:
            return getattr(raw, op)(ref=variable, **inputs)
        return getattr(raw, f"Resource{op}")(**{"ref" if "Nd" in op else "resource": variable.handle}, **inputs)

    return change


CASES = [
    *(in_place(op, [2, -1]) for op in ("InplaceAdd", "InplaceSub", "InplaceUpdate")),
    in_place("InplaceAdd", [1, 1]),
    *on_variables("StridedSliceAssign", lambda v, x: v[::-2, None, 1].assign(x), x=random(2, 1)),
    *on_variables("ScatterDiv", scatter("ScatterDiv"), indices=fed([3, 0, 3]), updates=random(3, 3, low=1)),
    *(
        entry
        for op in ("ScatterNdMin", "ScatterNdMax")
        for entry in on_variables(op, scatter(op), indices=[[1], [3], [1]], updates=random(3, 3))
    ),
    graph_case("TemporaryVariable DestroyTemporaryVariable", summed_in_place, x=TABLE),
    graph_case("AccumulateNV2", lambda x: raw.AccumulateNV2(inputs=[x, x, -x], shape=[4, 3]), x=TABLE),
    graph_case("ParallelConcat", lambda x: tf.parallel_stack([tf.ensure_shape(x, [4, 3])] * 2), x=TABLE),
    *(
        case(
            "HistogramFixedWidth",
            values=values,
            value_range=fed(bounds, values.array.dtype),
            nbins=fed(5),
            dtype=tf.int64,
        )
        for values, bounds in (
            (random(9, 7), [-1, 1.5]),
            (fed([0, 0.2, 0.4, 0.6, 0.8, 1, np.inf, -np.inf]), [0, 1]),
            (random(40, dtype=np.int32, low=-9, high=9), [-4, 8]),
            (random(0), [0, 1]),
        )
    ),
    case("HistogramFixedWidth", values=TABLE, value_range=fed([1.0, 1]), nbins=3, fails="range must rise"),
]


@each(CASES)
def test_matches_tensorflow(case):
    check(case)
