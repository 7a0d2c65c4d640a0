"""Vectors of float32 that kernels keep in registers.

Numba vectorises a loop over an array, but will not hold a running sum of many lanes in registers
across an outer loop. These intrinsics emit LLVM's vector type, which it lowers to whatever the
processor has. They work only inside kernels, on one-dimensional contiguous arrays, and check no
bounds.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

LANES = 16
"""Floats in a cache line, and in the widest register."""

NARROW, WIDE = (0,), (0, 0, 0, 0)
"""Widths for `zeros`: `LANES` floats per item. A tuple's length is known when compiling."""

_CONTRACT = ("contract",)


class _Vector(types.Type):  # type: ignore[misc]
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: _Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def aligned_zeros(size: int) -> NDArray[np.float32]:
    """(size,) zeros that start on a cache line."""
    spare = np.zeros(size + LANES, np.float32)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + size]


def _is_flat(array: Any) -> bool:
    return array.dtype == types.float32 and array.ndim == 1 and array.layout == "C"


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of `array[index]`, from the arguments (array, index, vector)."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), arguments[2].type.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def zeros(_: Any, width: Any) -> Any:
    """A vector of zeros, `NARROW` or `WIDE`."""
    vector = _Vector(LANES * len(width))
    return vector(width), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, index: Any, like: Any) -> Any:
    """As many floats as `like` holds, from `array[index:]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(address, typ=arguments[2].type, align=4)

    return (like(array, types.intp, like), emit) if _is_flat(array) else None


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to `array[index:]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, vector), emit) if _is_flat(array) else None


@intrinsic  # type: ignore[untyped-decorator]
def multiply_add(_: Any, factor: Any, vector: Any, total: Any) -> Any:
    """`factor * vector + total`, for a scalar `factor`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        scalar, values, addend = arguments
        index = ir.IntType(32)
        first = builder.insert_element(values.type(None), scalar, index(0))
        spread = builder.shuffle_vector(first, first, ir.VectorType(index, vector.lanes)(None))
        return builder.fadd(builder.fmul(spread, values, flags=_CONTRACT), addend, flags=_CONTRACT)

    return vector(types.float32, vector, vector), emit
