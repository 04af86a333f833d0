"""A numba type for 64 numbers that a kernel keeps in vector registers.

Written as loops over an array, a running sum would go to memory and back for every term. LLVM
splits these vectors to whatever width the processor has.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from qopt_vq._utils.typing import FloatArray

LANES = 64
_CACHE_LINE_BYTES = 64  # bytes. A load that straddles two lines costs twice as much.
_intrinsic: Any = extending.intrinsic  # its annotations count the context among the arguments


def allocate_aligned_zeros(row_count: int, dtype: Any) -> FloatArray:
    """Return a flat array of ``row_count * LANES`` zeros, aligned to a cache line."""
    size = row_count * LANES * np.dtype(dtype).itemsize
    buffer = np.zeros(size + _CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES
    return buffer[start : start + size].view(dtype)


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@extending.register_model(_Lanes)
class _LanesModel(extending.models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: _Lanes) -> None:
        element = manager.lookup(value_type.dtype).get_value_type()
        super().__init__(manager, value_type, ir.VectorType(element, LANES))


def _emit_lane_pointer(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = signature.args[0]
    data = context.make_array(array)(context, builder, args[0]).data
    start = context.cast(builder, args[1], signature.args[1], types.intp)
    vector = context.get_value_type(_Lanes(array.dtype))
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


def _emit_broadcast(context: Any, builder: Any, value: Any, value_type: Any, lanes: _Lanes) -> Any:
    """Broadcast a scalar to every lane. A vector is returned unchanged."""
    if value_type == lanes:
        return value
    empty, index = ir.Constant(context.get_value_type(lanes), None), ir.IntType(32)
    first = builder.insert_element(
        empty, context.cast(builder, value, value_type, lanes.dtype), index(0)
    )
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(index, LANES), None))


@_intrinsic
def load_lanes(_: Any, array: Any, start: Any) -> Any:
    """Return ``array[start : start + LANES]``, with no check of the bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_emit_lane_pointer(context, builder, signature, args), align=4)

    return _Lanes(array.dtype)(array, start), generate_code


@_intrinsic
def store_lanes(_: Any, array: Any, start: Any, values: Any) -> Any:
    """Write ``array[start : start + LANES]``, with no check of the bounds."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _emit_lane_pointer(context, builder, signature, args), align=4)

    return types.void(array, start, _Lanes(array.dtype)), generate_code


@_intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a·b + c. ``b`` is lanes, and the others are lanes or numbers."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        terms = [
            _emit_broadcast(context, builder, *pair, b)
            for pair in zip(args, (a, b, c), strict=True)
        ]
        value_type = ir.FunctionType(terms[0].type, [terms[0].type] * 3)
        name = f"llvm.fmuladd.v{LANES}f{b.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), terms)

    return b(a, b, c), generate_code


@_intrinsic
def select_where_below(_: Any, values: Any, limit: Any, selected: Any) -> Any:
    """Return ``selected`` in the lanes where ``values < limit``, and 0 in the others."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        below = builder.fcmp_ordered(
            "<", args[0], _emit_broadcast(context, builder, args[1], limit, selected)
        )
        return builder.select(below, args[2], ir.Constant(args[2].type, None))

    return selected(values, limit, selected), generate_code


@_intrinsic
def find_nonzero_lanes(_: Any, values: Any) -> Any:
    """Return a bit mask of the float lanes that are not 0."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_nonzero = builder.fcmp_unordered("!=", args[0], ir.Constant(args[0].type, None))
        return builder.bitcast(is_nonzero, ir.IntType(LANES))

    return types.uint64(values), generate_code


@_intrinsic
def convert_lanes(_: Any, values: Any, array: Any) -> Any:
    """Convert integer lanes to floats, or float lanes to integers, of the type of ``array``."""

    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        convert = builder.sitofp if isinstance(array.dtype, types.Float) else builder.fptosi
        return convert(args[0], context.get_value_type(signature.return_type))

    return _Lanes(array.dtype)(values, array), generate_code


def _define_integer_operation(instruction: str) -> Any:
    """Return an intrinsic that applies an LLVM instruction to two vectors of integer lanes."""

    def apply_operation(_: Any, first: Any, second: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*args)

        return first(first, first), generate_code

    apply_operation.__name__ = apply_operation.__qualname__ = f"{instruction.rstrip('_')}_lanes"
    return _intrinsic(apply_operation)


add_lanes, and_lanes, xor_lanes = map(_define_integer_operation, ["add", "and_", "xor"])
