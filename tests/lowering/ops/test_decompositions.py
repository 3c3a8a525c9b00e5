"""Vectors are compared through what their signs do not change."""

import numpy as np
import tensorflow as tf

from support.ops import case, check, each, fed, graph_case, random

SQUARE = [random(2, 4, 4), random(3, 3, dtype=np.float64), random(2, 3, 3, dtype=np.complex64)]
OBLONG = [*SQUARE, random(2, 5, 3), random(2, 4, dtype=np.complex128)]
COMPLEX = SQUARE[2]


def rebuilt(x, full):
    values, left, right = tf.linalg.svd(x, full)
    rank = tf.shape(values)[-1]
    product = tf.matmul(left[..., :rank] * tf.cast(values, x.dtype)[..., None, :], right[..., :rank], adjoint_b=True)
    return values, product, tf.shape(left), tf.shape(right)


def rotated(x, full):
    q, r = tf.linalg.qr(x, full)
    return tf.abs(r), q @ r, tf.shape(q)


def spectrum(decompose, x):
    values, vectors = decompose(x)
    return (
        tf.sort(tf.abs(values)),
        tf.norm(tf.abs(vectors), axis=-2),
        (vectors * values[..., None, :]) @ tf.linalg.inv(vectors),
    )


def shifted(x):
    return fed(x.array + 5 * np.eye(x.array.shape[-1], dtype=x.array.dtype))


def hermitian(x):
    return fed(x.array @ x.array.swapaxes(-1, -2).conj())


CASES = [
    *(graph_case("Svd", rebuilt, x=x, full=full) for x in OBLONG for full in (False, True)),
    graph_case("Svd", tf.linalg.svd, tensor=random(0, 3, 2), compute_uv=False),
    graph_case("Svd", tf.linalg.svd, tensor=random(3, 2), compute_uv=False),
    *(graph_case("Qr", rotated, x=x, full=full) for x in OBLONG for full in (False, True)),
    case("Qr", input=random(2, 5, 3)),
    *(case("Lu", input=x) for x in (*SQUARE, random(0, 2, 2))),
    case("Lu", input=fed([[1.0, 2], [2, 4]]), fails="not invertible"),
    *(graph_case("SelfAdjointEigV2", spectrum, decompose=tf.linalg.eigh, x=hermitian(x)) for x in SQUARE),
    graph_case("SelfAdjointEigV2", tf.linalg.eigvalsh, tensor=SQUARE[0]),
    *(graph_case("Eig", spectrum, decompose=tf.linalg.eig, x=x) for x in SQUARE),
    graph_case("Eig", lambda x: tf.sort(tf.abs(tf.linalg.eigvals(x))), x=COMPLEX),
    *(
        case("MatrixSolveLs", matrix=random(2, *shape), rhs=random(2, shape[0], 2), l2_regularizer=0.3, fast=fast)
        for shape in ((5, 3), (3, 5))
        for fast in (False, True)
    ),
    *(case("MatrixSquareRoot", input=x) for x in (*map(shifted, SQUARE), COMPLEX, hermitian(SQUARE[1]))),
    case("MatrixSquareRoot", input=fed([[1.0, 1], [0, 1]])),
    *(case("MatrixLogarithm", input=x) for x in (COMPLEX, shifted(COMPLEX))),
    *(case("TridiagonalSolve", diagonals=random(2, 3, size), rhs=random(2, size, 2)) for size in (1, 2, 6)),
    case(
        "TridiagonalMatMul",
        **dict.fromkeys(("superdiag", "maindiag"), random(2, 1, 4)),
        subdiag=random(2, 1, 4, seed=1),
        rhs=random(2, 4, 3),
    ),
    *(case(op, input=COMPLEX) for op in ("MatrixDeterminant", "LogMatrixDeterminant", "MatrixInverse")),
    case("Cholesky", input=hermitian(COMPLEX)),
    *(
        case(op, matrix=shifted(COMPLEX), rhs=random(2, 3, 2, dtype=np.complex64), adjoint=adjoint)
        for op in ("MatrixSolve", "MatrixTriangularSolve")
        for adjoint in (False, True)
    ),
]


@each(CASES)
def test_matches_tensorflow(case):
    check(case)
