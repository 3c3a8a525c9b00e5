"""Embeddings and hash tables."""

from __future__ import annotations

from modelport.formats.tflite.read.registry import Operation, scalar, translates
from modelport.formats.tflite.schema import DTYPES
from modelport.graph.building.builder import Tensor
from modelport.graph.dtypes import INT32, zero_of


@translates("EMBEDDING_LOOKUP")
def embedding(o: Operation, ids: Tensor, table: Tensor) -> Tensor:
    return o.one("GatherV2", table, ids, 0)


@translates("EMBEDDING_LOOKUP_SPARSE")
def sparse_embedding(
    o: Operation, ids: Tensor, indices: Tensor, shape: Tensor, weights: Tensor, table: Tensor, *, combiner: str
) -> Tensor:
    """The entries of a sparse tensor are combined along its last axis."""
    leading = shape.rows(0, -1)
    places = o.one("Slice", indices, [0, 0], [-1, o.one("Size", leading)])
    rows = o.one("GatherV2", table.reshape([table.size(0), -1]), ids, 0) * weights.expand(1)

    def summed(x: Tensor) -> Tensor:
        return o.one("ScatterNd", places, x, o.one("ConcatV2", [leading, [x.size(1)]], 0))

    total = summed(rows)
    if combiner != "SUM":
        column = weights.expand(1)
        total = o.one(
            "DivNoNan", total, summed(column) if combiner == "MEAN" else o.one("Sqrt", summed(column * column))
        )
    return total.reshape(o.one("ConcatV2", [leading, o.one("Shape", table).rows(1)], 0))


@translates("HASHTABLE_LOOKUP", reading="stored")
def sorted_lookup(o: Operation, wanted: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
    """The keys are sorted. A missing one gives zeros, and the second result says which were found."""
    count = o.one("Size", keys)
    place = o.one("LowerBound", keys.expand(0), wanted.expand(0), out_type=INT32).reshape([-1])
    is_found = o.one("Equal", o.one("GatherV2", keys, o.one("Minimum", place, count - 1), 0), wanted)
    blank = o.one("Fill", o.one("Shape", values.rows(0, 1)), zero_of(values.dtype))
    rows = o.one("GatherV2", o.one("ConcatV2", [values, blank], 0), o.one("SelectV2", is_found, place, count), 0)
    return [rows, is_found.cast(o.result_type(1))]


@translates("HASHTABLE")
def table(o: Operation, *, table_id: int, key_dtype: str, value_dtype: str) -> Tensor:
    types = {"key_dtype": DTYPES[key_dtype], "value_dtype": DTYPES[value_dtype]}
    return o.one("HashTableV2", shared_name=f"table_{table_id}", **types)


@translates("HASHTABLE_IMPORT", reading="stored")
def fill_table(o: Operation, table: Tensor, keys: Tensor, values: Tensor) -> None:
    o.op("LookupTableImportV2", table, keys, values)


@translates("HASHTABLE_FIND", reading="stored")
def find(o: Operation, table: Tensor, keys: Tensor, default: Tensor) -> Tensor:
    return o.one("LookupTableFindV2", table, keys, scalar(default))


@translates("HASHTABLE_SIZE")
def table_size(o: Operation, table: Tensor) -> Tensor:
    return o.one("LookupTableSizeV2", table).expand(0)
