"""Vectors of float32 that kernels keep in registers, and that take part in arithmetic like numbers.

Numba vectorises a loop over an array, but neither a short one nor a running sum of many lanes.
These intrinsics emit LLVM's vector type, which it lowers to whatever the processor has. They work
only inside kernels, on contiguous arrays, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from petbayes.core.arrays import Singles

LANES = 16
"""Floats in a cache line, and in the widest register."""

NARROW, WIDE = (0,), (0, 0, 0, 0)
"""Widths for `zeros`: `LANES` floats per item. A tuple's length is known when compiling."""

_FLAGS = ("nsz", "arcp", "contract")


class Vector(types.Type):  # type: ignore[misc]
    """The Numba type of `lanes` floats."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


@register_model(Vector)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(ir.FloatType(), vector.lanes))


def aligned_empty(size: int) -> Singles:
    """(size,) floats that start on a cache line."""
    spare = np.empty(size + LANES, np.float32)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + size]


def aligned_zeros(size: int) -> Singles:
    """The same, holding zeros."""
    result = aligned_empty(size)
    result.fill(0)
    return result


def convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """Emit `value` as a float32, or repeated in every lane of `target`."""
    if source == target:
        return value
    value = context.cast(builder, value, source, types.float32)
    if not isinstance(target, Vector):
        return value
    index = ir.IntType(32)
    first = builder.insert_element(context.get_value_type(target)(ir.Undefined), value, index(0))
    return builder.shuffle_vector(first, first, ir.VectorType(index, target.lanes)(None))


def _is_flat(array: Any) -> bool:
    return array.dtype == types.float32 and array.ndim == 1 and array.layout == "C"


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The address of `array[index]`, from the arguments (array, index, vector)."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), arguments[2].type.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def zeros(_: Any, width: Any) -> Any:
    """A vector of zeros, `NARROW` or `WIDE`."""
    vector = Vector(LANES * len(width))
    return vector(width), lambda context, *_: context.get_value_type(vector)(None)


@intrinsic  # type: ignore[untyped-decorator]
def load_at(_: Any, array: Any, index: Any, like: Any) -> Any:
    """As many floats as `like` holds, from the flat `array[index:]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _address(context, builder, signature, arguments)
        return builder.load(address, typ=arguments[2].type, align=4)

    return (like(array, types.intp, like), emit) if _is_flat(array) else None


@intrinsic  # type: ignore[untyped-decorator]
def store_at(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to the flat `array[index:]`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return (types.void(array, types.intp, vector), emit) if _is_flat(array) else None


def _define(function: Any, count: int, emit: Callable[..., Any]) -> None:
    """Let `function` take `count` vectors of one width or numbers, at least one a vector."""

    def result(*kinds: Any) -> Any:
        others = {kind for kind in kinds if not isinstance(kind, types.Number)}
        return others.pop() if len(others) == 1 and isinstance(min(others), Vector) else None

    typer = (lambda a: result(a)) if count == 1 else (lambda a, b: result(a, b))
    type_callable(function)(lambda _: typer)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        vectors = (convert(context, builder, *pair, signature.return_type) for pair in pairs)
        return emit(builder, *vectors)

    mixed = [(Vector, Vector), (Vector, types.Number), (types.Number, Vector)]
    for kinds in [(Vector,)] if count == 1 else mixed:
        lower_builtin(function, *kinds)(lower)


def _call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Any) -> Any:
        kind = ir.FunctionType(vector.type, [vector.type])
        symbol = f"llvm.{name}.v{vector.type.count}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), [vector])

    return emit


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=_FLAGS)


for _name, _plain, _in_place in [
    ("fadd", operator.add, operator.iadd),
    ("fsub", operator.sub, operator.isub),
    ("fmul", operator.mul, operator.imul),
    ("fdiv", operator.truediv, operator.itruediv),
]:
    _define(_plain, 2, _arithmetic(_name))
    _define(_in_place, 2, _arithmetic(_name))
_define(abs, 1, _call("fabs"))
_define(np.sqrt, 1, _call("sqrt"))
_define(max, 2, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
