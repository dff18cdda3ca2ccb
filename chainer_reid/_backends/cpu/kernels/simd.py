"""Vector operations for Numba kernels, which LLVM maps to whatever the processor has.

The compiler may not reorder a sum without fastmath, so exact sums name their lanes themselves.
"""

from __future__ import annotations

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from chainer_reid._distances.metrics import LANES

#: Entries that one call of ``compare_lower_bounds`` compares.
MASK_WIDTH = 64

#: The side of a block that ``transpose_block`` transposes in registers.
TRANSPOSE_WIDTH = 16

_DOUBLES = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):
    """``LANES`` float64 values with elementwise ``+``, ``-`` and ``*``."""


_lanes = _Lanes("Lanes")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


def get_vector_pointer(
    context: Any, builder: Any, kind: Any, array: Any, index: Any, width: int
) -> Any:
    """Point at ``width`` adjacent elements of a C-contiguous array."""
    view = context.make_array(kind)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, kind, view, index)
    vector = ir.VectorType(context.get_data_type(kind.dtype), width)
    return builder.bitcast(pointer, vector.as_pointer())


def _load(context: Any, builder: Any, kind: Any, array: Any, index: Any, width: int) -> Any:
    return builder.load(get_vector_pointer(context, builder, kind, array, index, width), align=1)


def _shuffle(builder: Any, vector: Any, lanes: list[int], second: Any = None) -> Any:
    order = ir.Constant(ir.VectorType(ir.IntType(32), len(lanes)), lanes)
    return builder.shuffle_vector(vector, second or vector, order)


def splat(builder: Any, scalar: Any, width: int) -> Any:
    single = ir.Constant(ir.VectorType(scalar.type, 1), ir.Undefined)
    return _shuffle(builder, builder.insert_element(single, scalar, ir.IntType(32)(0)), [0] * width)


@intrinsic
def load_lanes(typing: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Return ``matrix[row, column : column + LANES]`` as float64 lanes."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = _load(context, builder, matrix, args[0], args[1:], LANES)
        return vector if matrix.dtype == types.float64 else builder.fpext(vector, _DOUBLES)

    return _lanes(matrix, types.intp, types.intp), generate


@intrinsic
def broadcast_scalar(typing: Any, value: Any) -> Any:
    """Return lanes that all hold ``value``."""
    return _lanes(types.float64), lambda _, builder, __, args: splat(builder, args[0], LANES)


@intrinsic
def reduce_lanes(typing: Any, lanes: Any) -> Any:
    """Sum the lanes by adding the upper half to the lower until one is left."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector = args[0]
        while half := vector.type.count // 2:
            lower = _shuffle(builder, vector, list(range(half)))
            upper = _shuffle(builder, vector, list(range(half, 2 * half)))
            vector = builder.fadd(lower, upper)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_lanes), generate


def _define_operator(operation: Any, instruction: str) -> None:
    @intrinsic
    def apply(typing: Any, a: Any, b: Any) -> Any:
        return _lanes(a, b), lambda _, builder, __, args: getattr(builder, instruction)(*args)

    overload(operation, strict=False)(
        lambda a, b: (lambda a, b: apply(a, b)) if a == b == _lanes else None
    )


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")


@intrinsic
def compare_lower_bounds(
    typing: Any,
    values: Any,
    row: Any,
    start: Any,
    column_terms: Any,
    row_term: Any,
    sign: Any,
    limit: Any,
) -> Any:
    """Set bit b where ``sign`` times the bound of entry (row, start + b) is at most ``limit``."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        total = builder.fadd(
            _load(context, builder, values, args[0], args[1:3], MASK_WIDTH),
            _load(context, builder, column_terms, args[3], args[2:3], MASK_WIDTH),
        )
        total = builder.fadd(total, splat(builder, args[4], MASK_WIDTH))
        total = builder.fmul(total, splat(builder, args[5], MASK_WIDTH))
        flags = builder.fcmp_ordered("<=", total, splat(builder, args[6], MASK_WIDTH))
        return builder.bitcast(flags, ir.IntType(MASK_WIDTH))

    index, single = types.intp, types.float32
    return types.int64(values, index, index, column_terms, single, single, single), generate


@intrinsic
def count_trailing_zeros(typing: Any, mask: Any) -> Any:
    """Return the position of the lowest set bit of a mask that is not zero."""
    defined = ir.IntType(1)(1)
    return types.int64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], defined)


@intrinsic
def transpose_block(typing: Any, out: Any, square: Any, row: Any, column: Any) -> Any:
    """Fill the block of ``out`` that starts at (row, column) with that of ``square.T``."""
    width, half = TRANSPOSE_WIDTH, TRANSPOSE_WIDTH // 2
    zipped = [lane // 2 + width * (lane % 2) for lane in range(2 * width)]

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def get_rows(kind: Any, array: Any, i: Any, j: Any) -> list[Any]:
            rows = (builder.add(i, i.type(k)) for k in range(width))
            return [get_vector_pointer(context, builder, kind, array, (k, j), width) for k in rows]

        transposed = [builder.load(p, align=1) for p in get_rows(square, args[1], args[3], args[2])]
        for _ in range(half.bit_length()):  # log2(width) perfect shuffles are a transpose
            transposed = [
                _shuffle(builder, upper, lanes, lower)
                for upper, lower in zip(transposed, transposed[half:])
                for lanes in (zipped[:width], zipped[width:])
            ]
        for target, vector in zip(get_rows(out, args[0], *args[2:]), transposed):
            builder.store(vector, target, align=1)

    return types.void(out, square, types.intp, types.intp), generate


@intrinsic
def prefetch_row(typing: Any, matrix: Any, row: Any) -> Any:
    """Request the first cache lines of a row, after which the hardware prefetcher takes over."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        byte, int32 = ir.IntType(8).as_pointer(), ir.IntType(32)
        first = get_vector_pointer(context, builder, matrix, args[0], (args[1], args[1].type(0)), 1)
        function_type = ir.FunctionType(ir.VoidType(), [byte, int32, int32, int32])
        prefetch = builder.module.declare_intrinsic("llvm.prefetch", [byte], function_type)
        for line in range(8):
            address = builder.gep(builder.bitcast(first, byte), [int32(64 * line)])
            builder.call(prefetch, [address, int32(0), int32(3), int32(1)])

    return types.void(matrix, types.intp), generate
