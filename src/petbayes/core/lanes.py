"""Sixteen float32 numbers at once, in kernels.

A row of an (n, 16) array loads as one LLVM vector, which takes part in arithmetic like a number.
Numba does not vectorise short loops by itself, and LLVM lowers the vector for any processor.
From an (n,) array the same code loads plain numbers, so one kernel serves one lane or sixteen.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from petbayes.core.arrays import Floats
from petbayes.core.simd import LANES, aligned_zeros

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FLAGS = ("nsz", "arcp", "contract")


def zero_rows(rows: int) -> Floats:
    """(rows, 16) float32 zeros, each row on one cache line. A split row costs two loads."""
    return aligned_zeros(rows * LANES).reshape(rows, LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("lanes")


_lanes = _Lanes()


@register_model(_Lanes)  # type: ignore[untyped-decorator]
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _row_type(array: Any) -> Any:
    """What a row of `array` loads as, or None where it cannot be loaded."""
    if isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C":
        return {1: types.float32, 2: _lanes}.get(array.ndim)
    return None


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    row = context.cast(builder, arguments[1], signature.args[1], types.intp)
    pointer = context.get_value_type(_row_type(signature.args[0])).as_pointer()
    return builder.gep(builder.bitcast(data, pointer), [row])


def _convert(context: Any, builder: Any, value: Any, source: Any, target: Any) -> Any:
    """`value` as a float32, or repeated in every lane."""
    if source == target:
        return value
    value = context.cast(builder, value, source, types.float32)
    if target != _lanes:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), LANES)(None))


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
        converted = _convert(context, builder, arguments[2], value, _row_type(array))
        builder.store(converted, _address(context, builder, signature, arguments), align=4)

    return types.void(array, row, value), emit


@intrinsic  # type: ignore[untyped-decorator]
def zero(_: Any, array: Any) -> Any:
    """0, of the type that a row of `array` loads as."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.get_value_type(signature.return_type)(None)

    return _row_type(array)(array), emit


def _define(function: Any, count: int, emit: Callable[..., Any]) -> None:
    """Let `function` take `count` vectors or numbers, at least one of them a vector."""

    def result(*kinds: Any) -> Any:
        known = all(kind == _lanes or isinstance(kind, types.Number) for kind in kinds)
        return _lanes if known and _lanes in kinds else None

    typer = (lambda a: result(a)) if count == 1 else (lambda a, b: result(a, b))
    type_callable(function)(lambda _: typer)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pairs = zip(arguments, signature.args, strict=True)
        return emit(builder, *(_convert(context, builder, *pair, _lanes) for pair in pairs))

    mixed = [(_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)]
    for kinds in [(_Lanes,)] if count == 1 else mixed:
        lower_builtin(function, *kinds)(lower)


def _call(name: str) -> Callable[..., Any]:
    def emit(builder: Any, vector: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f32")
        return builder.call(function, [vector])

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
