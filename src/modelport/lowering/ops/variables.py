"""Resource and ref variables. Lowering follows their values, so ONNX sees only tensors."""

from __future__ import annotations

from typing import Any

from modelport.errors import InputError
from modelport.graph.dtypes import INT32, DType, name_of
from modelport.graph.ir import Shape, resource_name
from modelport.lowering.builder import Builder
from modelport.lowering.context import Resource
from modelport.lowering.ops.gathering import scattered
from modelport.lowering.registry import op
from modelport.steps.values import Value

_NAMING = ("container", "shared_name", "debug_name", "allowed_devices")
_SCATTERS = {"Update": "none", "Add": "add", "Sub": "add", "Mul": "mul", "Min": "min", "Max": "max"}


@op("VarHandleOp", "VariableV2", ignoring=_NAMING, any_type=True)
def variable(b: Builder, *, dtype: DType, shape: Shape = None) -> Resource:
    return Resource(resource_name(b.node), dtype, shape, is_ref=b.node.op != "VarHandleOp")


@op("ReadVariableOp", ignoring=("dtype",), any_type=True)
def read(b: Builder, handle: Resource) -> Any:
    return b.lowering.read_variable(handle)


@op("VarIsInitializedOp", "IsVariableInitialized", any_type=True)
def is_initialized(b: Builder, handle: Resource) -> Value:
    return b.const(b.lowering.has_value(handle.name))


@op("VariableShape")
def variable_shape(b: Builder, handle: Resource, *, out_type: DType = INT32) -> Value:
    return b.cast(b.shape(read(b, handle)), out_type)


@op("ResourceGather", ignoring=("dtype", "validate_indices"), any_type=True)
def gather(b: Builder, handle: Resource, indices: Value, *, batch_dims: int) -> Any:
    return b.op("GatherV2", read(b, handle), indices, b.const(batch_dims, INT32), batch_dims=batch_dims)


@op("ResourceGatherNd", ignoring=("dtype",), any_type=True)
def gather_nd(b: Builder, handle: Resource, indices: Value) -> Any:
    return b.op("GatherNd", read(b, handle), indices)


def _store(b: Builder, handle: Resource, value: Any) -> Resource | None:
    if handle.dtype is not None and value.dtype != handle.dtype:
        raise InputError(f"the variable {handle.name!r} is {name_of(handle.dtype)}, not {name_of(value.dtype)}")
    b.lowering.variables[handle.name] = value
    return handle if handle.is_ref else None


def _require_same_shape(b: Builder, handle: Resource, value: Any) -> None:
    old = read(b, handle)
    if isinstance(old, Value):
        complaint = f"the value must have the shape of the variable {handle.name!r}"
        b.require(b.equal(b.size(b.shape(old)), b.size(b.shape(value))), complaint)
        b.require(b.equal(b.shape(old), b.shape(value)), complaint)


@op("Assign", "AssignVariableOp", ignoring=("use_locking",), any_type=True)
def assign(b: Builder, handle: Resource, value: Any, *, validate_shape: bool) -> Resource | None:
    if validate_shape and b.lowering.has_value(handle.name):
        _require_same_shape(b, handle, value)
    return _store(b, handle, value)


@op("AssignAdd", "AssignAddVariableOp", ignoring=("use_locking",), any_type=True)
def assign_add(b: Builder, handle: Resource, value: Any) -> Resource | None:
    _require_same_shape(b, handle, value)
    return _store(b, handle, b.op("AddV2", read(b, handle), value))


@op("AssignSub", "AssignSubVariableOp", ignoring=("use_locking",), any_type=True)
def assign_sub(b: Builder, handle: Resource, value: Any) -> Resource | None:
    _require_same_shape(b, handle, value)
    return _store(b, handle, b.op("Sub", read(b, handle), value))


@op("ApplyGradientDescent", "ResourceApplyGradientDescent", ignoring=("use_locking",))
def gradient_descent(b: Builder, handle: Resource, rate: Value, gradient: Value) -> Resource | None:
    return assign_sub(b, handle, gradient * rate)


@op("CountUpTo", "ResourceCountUpTo", ignoring=("T",))
def count_up_to(b: Builder, handle: Resource, *, limit: int) -> Value:
    count: Value = read(b, handle)
    b.require(count < limit, f"the counter has reached its limit of {limit}")
    _store(b, handle, count + 1)
    return count


@op(*(f"{kind}Scatter{how}" for kind in ("", "Resource") for how in _SCATTERS), ignoring=("use_locking",))
def scatter(b: Builder, handle: Resource, indices: Value, updates: Value) -> Resource | None:
    old, how = read(b, handle), b.node.op.rpartition("Scatter")[2]
    rows = b.reshape(indices, [b.size(indices), 1])
    updates = _by_row(b, old, indices, updates)
    return _store(b, handle, scattered(_SCATTERS[how], b, old, rows, -updates if how == "Sub" else updates))


def _by_row(b: Builder, old: Value, indices: Value, updates: Value) -> Value:
    shape = b.vector([b.size(indices), b.slice(b.shape(old), 0, 1)])
    return b.reshape(updates, shape) if updates.rank else b.expand(updates, shape)


@op(
    *(f"{kind}ScatterNd{how}" for kind in ("", "Resource") for how in ("Update", "Add", "Sub", "Min", "Max")),
    ignoring=("use_locking",),
)
def scatter_nd(b: Builder, handle: Resource, indices: Value, updates: Value) -> Resource | None:
    how = b.node.op.rpartition("ScatterNd")[2]
    return _store(b, handle, b.op(f"TensorScatter{how}", read(b, handle), indices, updates))


@op("ScatterDiv", "ResourceScatterDiv", ignoring=("use_locking",))
def scatter_div(b: Builder, handle: Resource, indices: Value, updates: Value) -> Resource | None:
    old = read(b, handle)
    rows = b.reshape(indices, [b.size(indices), 1])
    ones = b.full(b.shape(old), 1, old.dtype)
    return _store(b, handle, b.op("Div", old, scattered("mul", b, ones, rows, _by_row(b, old, indices, updates))))


@op("StridedSliceAssign", "ResourceStridedSliceAssign", ignoring=("T", "Index"))
def assign_slice(b: Builder, handle: Resource, *inputs: Value, **masks: int) -> Resource | None:
    return _store(b, handle, b.op("TensorStridedSliceUpdate", read(b, handle), *inputs, **masks))


@op("TemporaryVariable", ignoring=("var_name",), any_type=True)
def temporary(b: Builder, *, dtype: DType, shape: Shape) -> Resource:
    return Resource(f"temporary/{b.origin}", dtype, shape, is_ref=True)


@op("DestroyTemporaryVariable", ignoring=("var_name",), any_type=True)
def destroy_temporary(b: Builder, handle: Resource) -> Any:
    value = read(b, handle)
    b.lowering.variables.pop(handle.name, None)
    return value
