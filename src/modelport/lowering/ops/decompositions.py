"""Matrix decompositions, and linear algebra on complex numbers. NumPy computes them, so ONNX files cannot hold them.

A singular vector or an eigenvector is settled only up to its sign, which may differ from TensorFlow's. So may
the order of a general matrix's eigenvalues, which TensorFlow does not promise.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from modelport.errors import InputError
from modelport.graph.dtypes import FLOAT32, Array, DType
from modelport.graph.ir import Shape
from modelport.lowering.builder import Builder
from modelport.lowering.numpy_kernels import decompositions
from modelport.lowering.numpy_kernels.decompositions import adjoint as adjoint_of
from modelport.lowering.registry import op
from modelport.steps.values import Complex, TensorType, Value, parts_of

Matrices = Value | Complex
Dim = int | None


def _sizes(x: Matrices) -> tuple[tuple[Dim, ...], Dim, Dim, Dim]:
    """The batch's shape, the rows, the columns, and the lesser of those."""
    if len(dims := parts_of(x)[0].dims) < 2:
        raise InputError(f"it takes matrices, not a tensor of rank {len(dims)}")
    rows, columns = dims[-2:]
    return dims[:-2], rows, columns, None if rows is None or columns is None else min(rows, columns)


def _computed(
    b: Builder, function: Callable[..., Any], inputs: list[Matrices], *shapes: Shape, dtype: DType | None = None
) -> list[Any]:
    def compute(*arrays: Array) -> Any:
        return function(*(x.astype(np.promote_types(x.dtype, FLOAT32)) for x in arrays))

    return b.host(compute, inputs, [TensorType(inputs[0].dtype if dtype is None else dtype, shape) for shape in shapes])


@op("Svd", any_type=True)
def svd(b: Builder, x: Matrices, *, compute_uv: bool, full_matrices: bool) -> list[Any]:
    batch, rows, columns, least = _sizes(x)
    if not compute_uv:
        return [*_computed(b, np.linalg.svdvals, [x], (*batch, least)), *[b.tensor(np.zeros(0, x.dtype))] * 2]

    def factors(matrices: Array) -> tuple[Array, ...]:
        left, values, right = np.linalg.svd(matrices, full_matrices)
        return values, left, adjoint_of(right)

    sides = ((*batch, size, size if full_matrices else least) for size in (rows, columns))
    return _computed(b, factors, [x], (*batch, least), *sides)


@op("Qr", any_type=True)
def qr(b: Builder, x: Matrices, *, full_matrices: bool) -> list[Any]:
    batch, rows, columns, least = _sizes(x)
    inner = rows if full_matrices else least
    shapes = (*batch, rows, inner), (*batch, inner, columns)
    return _computed(b, lambda m: np.linalg.qr(m, "complete" if full_matrices else "reduced"), [x], *shapes)


@op("Lu", any_type=True)
def lu(b: Builder, x: Matrices, *, output_idx_type: DType) -> list[Any]:
    batch, rows, _, _ = _sizes(x)
    return b.host(decompositions.lu, [x], [TensorType(x.dtype, x.shape), TensorType(output_idx_type, (*batch, rows))])


@op("SelfAdjointEigV2", any_type=True)
def hermitian_eig(b: Builder, x: Matrices, *, compute_v: bool) -> list[Any]:
    batch, rows, _, _ = _sizes(x)
    values, vectors = _computed(b, np.linalg.eigh, [x], (*batch, rows), x.shape)
    return [values, vectors if compute_v else b.tensor(np.zeros(0, x.dtype))]


@op("Eig", any_type=True)
def eig(b: Builder, x: Matrices, *, compute_v: bool, Tout: DType) -> list[Any]:
    batch, rows, _, _ = _sizes(x)
    values, vectors = _computed(b, np.linalg.eig, [x], (*batch, rows), x.shape, dtype=Tout)
    return [values, vectors if compute_v else b.tensor(np.zeros(0, Tout))]


@op("MatrixSolveLs", any_type=True)
def least_squares(b: Builder, x: Matrices, right: Matrices, penalty: Value, *, fast: bool) -> list[Any]:
    def solve(matrices: Array, sides: Array, penalty: Array) -> Array:
        if not fast:  # TensorFlow ignores the penalty here.
            return np.asarray(np.linalg.pinv(matrices, np.finfo(matrices.dtype).eps * max(matrices.shape[-2:])) @ sides)
        is_tall, flipped = matrices.shape[-2] >= matrices.shape[-1], adjoint_of(matrices)
        gram = flipped @ matrices if is_tall else matrices @ flipped
        gram = gram + penalty * np.eye(gram.shape[-1])
        return np.asarray(np.linalg.solve(gram, flipped @ sides) if is_tall else flipped @ np.linalg.solve(gram, sides))

    batch, _, columns, _ = _sizes(x)
    return _computed(b, solve, [x, right, penalty], (*batch, columns, _sizes(right)[2]))


@op("MatrixSquareRoot", any_type=True)
def square_root(b: Builder, x: Matrices) -> list[Any]:
    return _computed(b, decompositions.square_root, [x], x.shape)


@op("MatrixLogarithm", any_type=True)
def logarithm(b: Builder, x: Matrices) -> list[Any]:
    return _computed(b, decompositions.logarithm, [x], x.shape)


@op("TridiagonalSolve", ignoring=("partial_pivoting",), any_type=True)
def tridiagonal_solve(b: Builder, diagonals: Matrices, right: Matrices) -> list[Any]:
    return _computed(b, decompositions.tridiagonal_solve, [diagonals, right], right.shape)


@op("MatrixDeterminant", on_complex=True)
def determinant(b: Builder, x: Complex) -> list[Any]:
    return _computed(b, np.linalg.det, [x], _sizes(x)[0])


@op("LogMatrixDeterminant", on_complex=True)
def log_determinant(b: Builder, x: Complex) -> list[Any]:
    return _computed(b, np.linalg.slogdet, [x], *[_sizes(x)[0]] * 2)


@op("Cholesky", on_complex=True)
def cholesky(b: Builder, x: Complex) -> list[Any]:
    return _computed(b, np.linalg.cholesky, [x], x.shape)


@op("MatrixInverse", on_complex=True)
def inverse(b: Builder, x: Complex, *, adjoint: bool) -> list[Any]:
    return _computed(b, lambda m: np.linalg.inv(adjoint_of(m) if adjoint else m), [x], x.shape)


@op("MatrixSolve", "MatrixTriangularSolve", on_complex=True)
def solve(b: Builder, x: Complex, right: Complex, *, adjoint: bool, lower: bool | None = None) -> list[Any]:
    def compute(matrices: Array, sides: Array) -> Array:
        if lower is not None:
            matrices = np.tril(matrices) if lower else np.triu(matrices)
        return np.linalg.solve(adjoint_of(matrices) if adjoint else matrices, sides)

    return _computed(b, compute, [x, right], (None,) * max(x.real.rank, right.real.rank))
