"""Matrix functions that NumPy lacks. Each takes a batch of matrices."""

from __future__ import annotations

import numpy as np

from modelport.graph.dtypes import Array

_MOST_ITERATIONS = 100
_SERIES_TERMS = 32


def adjoint(x: Array) -> Array:
    return x.swapaxes(-1, -2).conj()


def lu(matrices: Array) -> tuple[Array, Array]:
    """Both triangles in one matrix, and the order of the rows, with partial pivoting."""
    side = matrices.shape[-1]
    table = matrices.reshape(int(np.prod(matrices.shape[:-2])), side, side).copy()
    batch, order = np.arange(len(table)), np.tile(np.arange(side), (len(table), 1))
    for column in range(side):
        best = column + np.abs(table[:, column:, column]).argmax(1)
        for rows in (table, order):
            rows[batch, column], rows[batch, best] = rows[batch, best], rows[batch, column]
        if not table[:, column, column].all():
            raise ValueError("the matrix is not invertible")
        below = slice(column + 1, None)
        table[:, below, column] /= table[:, column, column, None]
        table[:, below, below] -= table[:, below, column, None] * table[:, None, column, below]
    return table.reshape(matrices.shape), order.reshape(matrices.shape[:-1])


def square_root(matrices: Array) -> Array:
    """The principal root, or NaN where a real matrix has no real one."""
    wide = matrices.astype(np.complex128)
    if np.array_equal(wide, adjoint(wide)):  # These may be singular, as a covariance often is.
        values, vectors = np.linalg.eigh(wide)
        noise = np.finfo(np.float64).eps * wide.shape[-1] * np.abs(values).max(-1, keepdims=True, initial=0)
        roots = np.sqrt(np.where(np.abs(values) <= noise, 0, values).astype(wide.dtype))
        root: Array = (vectors * roots[..., None, :]) @ adjoint(vectors)
    else:
        root = _denman_beavers(wide)
    if matrices.dtype.kind == "c":
        return root
    size, stray = (np.abs(part).max((-1, -2), keepdims=True, initial=0) for part in (root, root.imag))
    return np.where(stray <= 1e-7 * size, root.real, np.nan)


def _denman_beavers(matrices: Array) -> Array:
    # A slight turn moves negative eigenvalues off the branch cut, on which the iteration would never settle.
    turn = np.exp(-1e-9j)
    root, inverse = matrices * turn, np.broadcast_to(np.eye(matrices.shape[-1]), matrices.shape)
    for _ in range(_MOST_ITERATIONS):
        last = root
        root, inverse = (root + np.linalg.inv(inverse)) / 2, (inverse + np.linalg.inv(root)) / 2
        if np.allclose(root, last, rtol=0, atol=1e-13 * np.abs(root).max(initial=0)):
            result: Array = root / np.sqrt(turn)
            return result
    raise ValueError("no square root of the matrix was found")


def logarithm(matrices: Array) -> Array:
    """Roots are taken until the matrix is near the identity, where the series converges."""
    root, identity = matrices.astype(np.complex128), np.eye(matrices.shape[-1])
    for count in range(_MOST_ITERATIONS):
        if np.abs(near := identity - root).sum(-1).max(initial=0) < 0.25:
            total = np.zeros_like(near)
            for power in range(_SERIES_TERMS, 0, -1):
                total = near @ (identity / power + total)
            result: Array = total * -(2.0**count)
            return result
        root = square_root(root)
    raise ValueError("the matrix has no logarithm")


def tridiagonal_solve(diagonals: Array, right: Array) -> Array:
    """By elimination with partial pivoting, in linear time. The diagonals are the upper, main and lower one."""
    above, main, below = np.moveaxis(diagonals, (-2, -1), (0, 1))[..., None]
    sides, size = np.moveaxis(right, -2, 0), diagonals.shape[-1]
    if not size:
        return right
    zero = np.zeros_like(main[0])

    def row(index: int, first: list[Array]) -> Array:
        return np.concatenate(
            [*first, above[index] if index < size - 1 else zero, *[zero] * (2 - len(first)), sides[index]], -1
        )

    pending, pivots = row(0, [main[0]]), []
    with np.errstate(divide="ignore", invalid="ignore"):
        for index in range(1, size):
            following = row(index, [below[index], main[index]])
            swaps = np.abs(following[..., :1]) > np.abs(pending[..., :1])
            pivot, other = np.where(swaps, following, pending), np.where(swaps, pending, following)
            other = other - other[..., :1] / pivot[..., :1] * pivot
            pending = np.concatenate([other[..., 1:3], zero, other[..., 3:]], -1)
            pivots.append(pivot)
        solved = [np.zeros_like(sides[0])] * 2
        for pivot in (pending, *reversed(pivots)):
            known = pivot[..., 1:2] * solved[-1] + pivot[..., 2:3] * solved[-2]
            solved.append(np.where(pivot[..., :1] == 0, np.nan, (pivot[..., 3:] - known) / pivot[..., :1]))
    return np.stack(solved[:1:-1], -2)
