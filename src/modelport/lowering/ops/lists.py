"""TensorList and TensorArray. A TensorArray's contents travel in its flow, and its handle means nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from modelport.graph.dtypes import INT32, INT64, STRING, VARIANT, DType, name_of
from modelport.graph.ir import Shape
from modelport.lowering.builder import Builder
from modelport.lowering.context import Resource, Unusable
from modelport.lowering.helpers.tensor_list import TensorList
from modelport.lowering.registry import op
from modelport.steps.values import Value

_TYPE = ("element_dtype",)


def _promise(b: Builder, shape: Shape) -> Value | None:
    return None if shape is None else b.const([-1 if size is None else size for size in shape], INT64)


@op("TensorListReserve", any_type=True)
def reserve(b: Builder, element_shape: Value, count: Value, *, element_dtype: DType) -> TensorList | Unusable:
    # Ragged variants travel as strings. The lists that start empty are a loop's records for its gradient.
    if element_dtype == VARIANT and b.node.op == "TensorListReserve":
        element_dtype = STRING
    if element_dtype.names or element_dtype.kind == "c":
        return Unusable(f"a list of {name_of(element_dtype)} elements")
    return TensorList.blank(b, element_dtype, count, element_shape)


@op("EmptyTensorList", any_type=True)
def empty(b: Builder, element_shape: Value, most: Value, *, element_dtype: DType) -> TensorList | Unusable:
    return reserve(b, element_shape, b.const(0), element_dtype=element_dtype)


@op("TensorListFromTensor")
def from_tensor(b: Builder, tensor: Value, element_shape: Value) -> TensorList:
    return TensorList.of(b, tensor, element_shape)


@op("TensorListScatter", "TensorListScatterV2")
def scatter(b: Builder, tensor: Value, indices: Value, element_shape: Value, count: Value | None = None) -> TensorList:
    least = b.const(0) if count is None else b.maximum(count, 0)
    return TensorList.blank(b, tensor.dtype, least, element_shape).scatter(indices, tensor, grow=True)


@op("TensorListScatterIntoExistingList")
def scatter_into(b: Builder, items: TensorList, tensor: Value, indices: Value) -> TensorList:
    return items.scatter(indices, tensor, grow=True)


@op("TensorListSplit")
def split(b: Builder, tensor: Value, element_shape: Value, lengths: Value) -> TensorList:
    return TensorList.blank(b, tensor.dtype, b.const(0), element_shape).split(tensor, lengths)


@op("TensorListSetItem")
def set_item(
    b: Builder, items: TensorList, index: Value, item: Value, *, resize_if_index_out_of_bounds: bool
) -> TensorList:
    return items.set(index, item, resize_if_index_out_of_bounds)


@op("TensorListPushBack")
def push_back(b: Builder, items: TensorList, item: Value) -> TensorList:
    return items.set(items.count, item, grow=True)


@op("TensorListPopBack", ignoring=_TYPE)
def pop_back(b: Builder, items: TensorList, element_shape: Value) -> tuple[TensorList, Value]:
    b.require(items.count > 0, "the list is empty")
    return items.resized(items.count - 1), items.get(items.count - 1, element_shape)


@op("TensorListResize")
def resize(b: Builder, items: TensorList, count: Value) -> TensorList:
    b.require(count >= 0, "a list's length cannot be negative")
    return items.resized(count)


@op("TensorListGetItem", ignoring=_TYPE)
def get_item(b: Builder, items: TensorList, index: Value, element_shape: Value) -> Value:
    return items.get(index, element_shape)


@op("TensorListGather", ignoring=_TYPE)
def gather(b: Builder, items: TensorList, indices: Value, element_shape: Value) -> Value:
    return items.gather(indices, element_shape)


@op("TensorListStack", ignoring=_TYPE)
def stack(b: Builder, items: TensorList, element_shape: Value, *, num_elements: int) -> Value:
    if num_elements >= 0:
        b.require(b.equal(items.count, num_elements), f"the list must have {num_elements} elements")
    return items.stacked(element_shape)


@op("TensorListConcat", ignoring=_TYPE)
def concat(b: Builder, items: TensorList, *, element_shape: Shape) -> tuple[Value, Value]:
    return items.concatenated(_promise(b, element_shape))


@op("TensorListConcatV2", ignoring=_TYPE)
def concat_v2(b: Builder, items: TensorList, element_shape: Value, leading_dims: Value) -> tuple[Value, Value]:
    return items.concatenated(element_shape)


@op("TensorListLength")
def length(b: Builder, items: TensorList) -> Value:
    return b.cast(items.count, INT32)


@op("TensorListElementShape")
def element_shape(b: Builder, items: TensorList, *, shape_type: DType) -> Value:
    return b.const(-1, shape_type) if items.declared is None else b.cast(items.declared, shape_type)


@op("TensorArrayV3", ignoring=("clear_after_read", "identical_element_shapes", "tensor_array_name"))
def array(b: Builder, count: Value, *, dtype: DType, element_shape: Shape, dynamic_size: bool) -> list[Any]:
    return [Resource(b.node.name), TensorList.blank(b, dtype, count, _promise(b, element_shape), dynamic_size)]


@op("TensorArrayWriteV3")
def array_write(b: Builder, handle: Resource, index: Value, item: Value, flow: TensorList) -> TensorList:
    return flow.set(index, item)


@op("TensorArrayScatterV3")
def array_scatter(b: Builder, handle: Resource, indices: Value, tensor: Value, flow: TensorList) -> TensorList:
    return flow.scatter(indices, tensor)


@op("TensorArraySplitV3")
def array_split(b: Builder, handle: Resource, tensor: Value, lengths: Value, flow: TensorList) -> TensorList:
    return replace(flow, declared=None).split(tensor, lengths)


@op("TensorArrayReadV3", ignoring=("dtype",))
def array_read(b: Builder, handle: Resource, index: Value, flow: TensorList) -> Value:
    return flow.get(index)


@op("TensorArrayGatherV3", ignoring=("dtype",))
def array_gather(b: Builder, handle: Resource, indices: Value, flow: TensorList, *, element_shape: Shape) -> Value:
    return flow.gather(indices, _promise(b, element_shape))


@op("TensorArrayConcatV3", ignoring=("dtype",))
def array_concat(
    b: Builder, handle: Resource, flow: TensorList, *, element_shape_except0: Shape
) -> tuple[Value, Value]:
    return flow.concatenated(None if element_shape_except0 is None else _promise(b, (None, *element_shape_except0)))


@op("TensorArraySizeV3")
def array_size(b: Builder, handle: Resource, flow: TensorList) -> Value:
    return length(b, flow)
