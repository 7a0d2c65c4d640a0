"""Sixteen float32 numbers at once, in kernels.

A row of an (n, 16) array loads as one `simd.Vector`, which computes like a number.
From an (n,) array the same code loads plain numbers, so one kernel serves one lane or sixteen.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from petbayes.core.arrays import Floats
from petbayes.core.simd import LANES, Vector, aligned_zeros, convert


def zero_rows(rows: int) -> Floats:
    """(rows, 16) float32 zeros, each row on one cache line. A split row costs two loads."""
    return aligned_zeros(rows * LANES).reshape(rows, LANES)


def _row_type(array: Any) -> Any:
    """What a row of `array` loads as, or None where it cannot be loaded."""
    if isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C":
        return {1: types.float32, 2: Vector(LANES)}.get(array.ndim)
    return None


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    pointer = context.get_value_type(_row_type(signature.args[0])).as_pointer()
    return builder.gep(builder.bitcast(data, pointer), [row])


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, row: Any) -> Any:
    """`array[row]`, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4)

    return _row_type(array)(array, row), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, row: Any, value: Any) -> Any:
    """`array[row] = value`, unchecked."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        converted = convert(context, builder, arguments[2], value, _row_type(array))
        builder.store(converted, _address(context, builder, signature, arguments), align=4)

    return types.void(array, row, value), emit


@intrinsic  # type: ignore[untyped-decorator]
def zero(_: Any, array: Any) -> Any:
    """0, of the type that a row of `array` loads as."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return _row_type(array)(array), emit
