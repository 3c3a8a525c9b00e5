"""Matches what a loop does to its states against ONNX's three cells, and computes a match outside the loop."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from modelport.graph.dtypes import FLOAT32, Array
from modelport.lowering.helpers.recurrence import emit_recurrence
from modelport.optimizer.recurrences.algebra import Activation, Linear, Product, Reader, Source, TableRows
from modelport.optimizer.recurrences.sequences import NeedsStateError, Sequences, StepMask
from modelport.steps.values import Value


@dataclass(frozen=True)
class _Cell:
    op: str
    states: list[Value]
    gates: list[Linear]
    """In ONNX's order. Each is linear in the first state and in the inputs."""
    activations: list[str]
    late_bias: Array | None = None
    """For a GRU that resets after its recurrent product, the bias that is reset with it."""


def resolve_cell(s: Sequences, state: Value) -> bool:
    """Resolve `state` if it is what a cell gives at each step. An LSTM's other state is resolved with it."""
    if state.dtype != FLOAT32 or state.shape is None or state.rank != 2:
        return False
    mask, new = s.masked(s.following[state], state) or (None, s.following[state])
    read = Reader(s, mask)
    try:
        terms = _unit_terms(read(new))
        cell = _lstm(s, read, mask, state, terms) or _gru(state, terms) or _simple(state, terms)
        if cell is None:
            return False
        steps, finals = _emit(s, cell, mask)
    except NeedsStateError:
        return False
    s.resolve(state, steps, finals[0])
    s.finals.update(zip(cell.states, finals, strict=True))
    for own in cell.states:
        choice = s.masked(s.following[own], own)
        s.shapes.update(dict.fromkeys([own, s.following[own], *(choice[1:] if choice else ())], s.b.shape(finals[0])))
    if mask:
        s.resolve_under(mask, new, steps)
    return True


def _unit_terms(value: Linear) -> dict[Product, int]:
    """The products that `value` adds (1) or subtracts (-1). Files round the sixth in a hard sigmoid."""
    terms = {product: factor for product, factor in (value.polynomial() or {}).items() if factor}
    is_plain = all(math.isclose(abs(factor), 1, rel_tol=1e-6) for factor in terms.values())
    return {product: round(factor) for product, factor in terms.items()} if is_plain else {}


def _activations(terms: dict[Product, int]) -> list[Activation]:
    return list({factor for product in terms for factor in product if isinstance(factor, Activation)})


def _products(*groups: Sequence[Any]) -> list[Product]:
    return [frozenset(group) for group in groups]


def _simple(h: Value, terms: dict[Product, int]) -> _Cell | None:
    found = _activations(terms)
    if len(found) != 1 or terms != {frozenset(found): 1} or h not in found[0].argument.terms:
        return None
    return _Cell("RNN", [h], [found[0].argument], [found[0].kind])


def _lstm(s: Sequences, read: Reader, mask: StepMask | None, h: Value, terms: dict[Product, int]) -> _Cell | None:
    """h = show * squash(c), where c = keep * c + admit * candidate."""
    found = _activations(terms)
    if len(found) != 2 or terms != {frozenset(found): 1}:
        return None
    for show, squash in permutations(found):
        inner = _unit_terms(squash.argument)
        gates = _activations(inner)
        for c in (state for state in s.open_states() if state is not h and any(state in product for product in inner)):
            own_mask, new = s.masked(s.following[c], c) or (None, s.following[c])
            if own_mask != mask or len(gates) != 3 or _unit_terms(read(new)) != inner:
                continue
            for keep, admit, candidate in permutations(gates):
                is_match = inner == dict.fromkeys(_products((keep, c), (admit, candidate)), 1)
                if is_match and show.kind == keep.kind == admit.kind:
                    arguments = [gate.argument for gate in (admit, show, keep, candidate)]
                    return _Cell("LSTM", [h, c], arguments, [show.kind, candidate.kind, squash.kind])
    return None


def _gru(h: Value, terms: dict[Product, int]) -> _Cell | None:
    """h = update * h + (1 - update) * candidate, or the other way round."""
    found = _activations(terms)
    for update, candidate in permutations(found) if len(found) == 2 else ():
        kept, taken, old, new = _products((update, h), (update, candidate), (h,), (candidate,))
        if terms == {kept: 1, new: 1, taken: -1}:
            argument = update.argument
        elif terms == {old: 1, kept: -1, taken: 1} and update.kind in ("Sigmoid", "HardSigmoid"):
            argument = update.argument.times(np.array(-1.0)).plus(
                Linear(1, {}, np.array(float(update.kind != "Sigmoid")))
            )
        else:
            continue
        whole = candidate.argument
        products = [source for source in whole.terms if isinstance(source, frozenset) and len(source) == 2]
        if len(products) != 1 or h in whole.terms:
            continue
        rest = Linear(whole.width, {k: v for k, v in whole.terms.items() if k is not products[0]}, whole.bias)
        for reset, other in permutations(products[0]):
            if not isinstance(reset, Activation) or reset.kind != update.kind:
                continue
            factor = whole.terms[products[0]]
            if other is h:
                recurrent, late = Linear(whole.width, {h: factor}), None
            elif isinstance(other, Linear) and other.terms.keys() == {h} and not factor.ndim:
                recurrent, late = Linear(whole.width, other.times(factor).terms), other.bias * factor
            else:
                continue
            gates = [argument, reset.argument, rest.plus(recurrent)]
            return _Cell("GRU", [h], gates, [update.kind, candidate.kind], late)
    return None


def _input(s: Sequences, source: Source, mask: StepMask | None) -> Value:
    b = s.b
    if isinstance(source, TableRows):
        shape = [b.dim(source.like, 0), b.dim(source.like, 1), b.dim(source.table, -1)]
        return s.rows_of(source.table if source.table is source.like else b.reshape(source.table, shape), source.place)
    if not isinstance(source, Value):
        raise NeedsStateError
    return s.stacked(source, mask)


def _only_selects(matrix: Array) -> bool:
    """Whether it stands for a slice or an elementwise factor, such as a peephole, and not for a product."""
    return len(matrix) > 1 and np.count_nonzero(matrix) <= matrix.shape[1]


def _emit(s: Sequences, cell: _Cell, mask: StepMask | None) -> tuple[Value, list[Value]]:
    b, h = s.b, cell.states[0]
    units, sources = h.dims[1], [source for source in cell.gates[0].terms if source is not h]
    # Zeros in place of a missing term would spread a NaN or an infinity to where it has no say.
    if not sources or any(gate.terms.keys() != {h, *sources} or gate.width != units for gate in cell.gates):
        raise NeedsStateError
    kernel, recurrent = (
        np.block([[gate.matrix(source) for gate in cell.gates] for source in group]) for group in (sources, [h])
    )
    if any(_only_selects(gate.matrix(source)) for gate in cell.gates for source in (h, *sources)):
        raise NeedsStateError
    biases = np.zeros((2, len(cell.gates), cell.gates[0].width))
    for number, gate in enumerate(cell.gates):
        biases[0, number] = gate.bias
    biases[1, -1] = 0 if cell.late_bias is None else cell.late_bias
    inputs, states = [_input(s, source, mask) for source in sources], [s.first[state] for state in cell.states]
    rows = b.dim(states[0], 0)
    # The loop would broadcast an input or a state of one row, and ONNX's ops do not.
    sizes = {*(x.dims[1] for x in inputs), *(state.dims[0] for state in (*states, *cell.states))}
    if len(sizes - {None}) > 1 or any(state.shape is None or state.dims[1:] != (units,) for state in states):
        raise NeedsStateError
    if None in sizes:
        for x in inputs:
            rows = b.where(b.equal(rows, 1), b.dim(x, 1), rows)
        inputs, states = [b.expand(x, [1, rows, 1]) for x in inputs], [b.expand(x, [rows, 1]) for x in states]
    weights = [b.const(np.ascontiguousarray(array, FLOAT32)) for array in (kernel.T, recurrent.T, biases.ravel())]
    activations = [(kind, 1.0, 0.0) if kind == "HardSigmoid" else (kind,) for kind in cell.activations]
    flags, reset_after = None if mask is None else s.row_mask(mask, rows), cell.late_bias is not None
    return emit_recurrence(
        b, cell.op, b.concat(inputs, 2), weights, states, flags, activations, reset_after=reset_after
    )
