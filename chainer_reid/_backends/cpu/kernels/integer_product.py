"""Matrix products of int8 and int16 codes, written with x86 vector instructions.

A 32-bit *word* holds four int8 or two int16 coordinates. Queries are rows of words. The gallery is
in *panels*, (panel count, word count, panel width), so one vector load has a word of many items.
In int8 the gallery is unsigned, with a zero point of 128.
"""

from __future__ import annotations

import functools
from collections import namedtuple
from functools import partial
from typing import Any, NamedTuple

import llvmlite.binding
from llvmlite import ir
from numba import types
from numba.core import cgutils, registry
from numba.extending import intrinsic

from chainer_reid._backends.cpu.kernels.simd import get_vector_pointer, splat
from chainer_reid._core.arrays import Float32Array, HostArray, IndexArray
from chainer_reid._core.jit import jit_kernel

llvmlite.binding.initialize_native_asmparser()  # inline assembly outlives LLVM's intrinsic names

#: Rows have a multiple of this many words.
WORD_GROUP_SIZE = 4

#: Bytes of panels that stay in the L2 cache while all queries pass over them.
_CHUNK_BYTES = 192 << 10

#: A block of ``rows`` queries by ``vectors`` vectors of ``lanes`` items stays in registers.
#: Numba 0.60 ignores the first 40 bytes of a longer tuple signature, names included. So these
#: names are short, and the field of ``IntegerRows`` whose type varies is last.
_FIELDS = "lanes vectors rows vnni"

# Each instruction set is a type of its own, so that Numba compiles and caches a kernel for it.
Avx512Vnni = namedtuple("Avx512Vnni", _FIELDS, defaults=(16, 4, 6, 1))  # type: ignore[misc]
AvxVnni = namedtuple("AvxVnni", _FIELDS, defaults=(8, 2, 6, 1))  # type: ignore[misc]
Avx2 = namedtuple("Avx2", _FIELDS, defaults=(8, 2, 4, 0))  # type: ignore[misc]
InstructionSet = Any

_INSTRUCTION_SETS = {"+avx512vnni": Avx512Vnni(), "+avxvnni": AvxVnni(), "+avx2": Avx2()}


@functools.cache
def list_instruction_sets() -> list[InstructionSet]:
    """Return those that Numba's target processor has, fastest first."""
    features = registry.cpu_target.target_context.codegen().magic_tuple()[2].split(",")
    if "+avx2" not in features:
        return []
    return [value for feature, value in _INSTRUCTION_SETS.items() if feature in features]


class IntegerRows(NamedTuple):
    """An entry of the product is ``(sum of code products - both offsets) * both scales``."""

    scales: Float32Array
    offsets: HostArray  #: int32
    codes: HostArray  #: int8 or int16, (N, at least the padded dimension count)


class IntegerPanels(NamedTuple):
    words: HostArray  #: int32
    scales: Float32Array  #: padded to whole panels
    offsets: HostArray


def emit_instruction(builder: Any, name: str, *operands: Any) -> Any:
    """Emit a vector instruction. With three operands, the first is also the destination."""
    vector = operands[0].type
    register = "v" if vector.count == 16 else "x"
    signature = ir.FunctionType(vector, [vector] * len(operands))
    if len(operands) == 2:
        constraints = f"={register},{register},{register}"
        return builder.asm(signature, f"{name} $2, $1, $0", constraints, operands, False)
    prefix = "" if vector.count == 16 else "{vex} "  # or it would be encoded as AVX-512
    constraints = f"={register},0,{register},{register}"
    return builder.asm(signature, f"{prefix}{name} $3, $2, $0", constraints, operands, False)


def _emit_word_group(
    builder: Any,
    has_vnni: bool,
    is_int8: bool,
    sums: dict[Any, Any],
    load_item: Any,
    load_query: Any,
) -> None:
    """Add the products of ``WORD_GROUP_SIZE`` words to ``sums``, which maps (row, vector)."""
    emit = partial(emit_instruction, builder)
    load_item, load_query = functools.cache(load_item), functools.cache(load_query)
    narrow_sums: dict[Any, Any] = {}
    for step in range(0, WORD_GROUP_SIZE, 1 if has_vnni or is_int8 else 2):
        for (row, vector), total in sums.items():
            item, query = load_item(step, vector), load_query(step, row)
            if has_vnni:
                name = "vpdpbusd" if is_int8 else "vpdpwssd"
                builder.store(emit(name, builder.load(total), item, query), total)
                continue
            if is_int8:  # the quantizer scales queries so that a group's sum fits in int16
                products = emit("vpmaddubsw", item, query)
                if step:
                    products = emit("vpaddw", narrow_sums[row, vector], products)
                narrow_sums[row, vector] = products
                if step < WORD_GROUP_SIZE - 1:
                    continue
                factors = products, ir.Constant(item.type, [0x00010001] * item.type.count)
            else:
                # Winograd's inner product halves the multiplications, which Zen 2 has one unit
                # for: (g0 + q1)(g1 + q0) is g0 q0 + g1 q1, plus the offsets g0 g1 and q0 q1.
                factors = (
                    emit("vpaddw", item, load_query(step + 1, row)),
                    emit("vpaddw", load_item(step + 1, vector), query),
                )
            builder.store(emit("vpaddd", builder.load(total), emit("vpmaddwd", *factors)), total)


@intrinsic(prefer_literal=True)
def _multiply_block(
    typing: Any, instructions: Any, is_single_row: Any, queries: Any, rows: Any, first_row: Any,
    gallery: Any, panel: Any, out: Any,
) -> Any:  # fmt: skip
    """Fill a block of ``out``, from row ``first_row`` on, with the products of one panel."""
    lane_count, vector_count, row_count, has_vnni = instructions.instance_class()
    row_count = 1 if is_single_row.literal_value else row_count
    words, floats = (ir.VectorType(kind, lane_count) for kind in (ir.IntType(32), ir.FloatType()))

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _, _, query_fields, row_indices, first, gallery_fields, panel_index, output = args
        intp, zero = first.type, first.type(0)
        row_scales, offsets, codes = zip(queries, cgutils.unpack_tuple(builder, query_fields))
        panels, column_scales, column_offsets = zip(
            gallery, cgutils.unpack_tuple(builder, gallery_fields)
        )

        def locate(array: tuple[Any, Any], *index: Any, width: int = 1) -> Any:
            return get_vector_pointer(context, builder, *array, index, width)

        def load_scalar(array: tuple[Any, Any], index: Any) -> Any:
            return builder.extract_element(builder.load(locate(array, index), align=1), zero)

        out_rows = [builder.add(first, intp(row)) for row in range(row_count)]
        indices = [load_scalar((rows, row_indices), row) for row in out_rows]
        # A float broadcast from memory needs no vector unit, unlike an integer one.
        word_pointer = ir.FloatType().as_pointer()
        query_words = [builder.bitcast(locate(codes, i, zero), word_pointer) for i in indices]
        panel_words = locate(panels, panel_index, zero, zero, width=lane_count)
        sums = {
            (row, column): cgutils.alloca_once_value(builder, ir.Constant(words, None))
            for row in range(row_count)
            for column in range(vector_count)
        }
        shape = context.make_array(panels[0])(context, builder, panels[1]).shape
        group_count = builder.udiv(builder.extract_value(shape, 1), intp(WORD_GROUP_SIZE))
        with cgutils.for_range(builder, group_count) as loop:
            first_word = builder.mul(loop.index, intp(WORD_GROUP_SIZE))
            group_words = builder.gep(panel_words, [builder.mul(first_word, intp(vector_count))])

            def load_item(step: int, vector: int) -> Any:
                return builder.load(
                    builder.gep(group_words, [intp(step * vector_count + vector)]), align=1
                )

            def load_query(step: int, row: int) -> Any:
                pointer = builder.gep(query_words[row], [builder.add(first_word, intp(step))])
                return builder.bitcast(
                    splat(builder, builder.load(pointer, align=1), lane_count), words
                )

            is_int8 = codes[0].dtype.bitwidth == 8
            _emit_word_group(builder, has_vnni, is_int8, sums, load_item, load_query)
        first_column = builder.mul(panel_index, intp(lane_count * vector_count))
        for (row, vector), total in sums.items():
            column = builder.add(first_column, intp(vector * lane_count))
            offset, scale = (
                splat(builder, load_scalar(array, indices[row]), lane_count)
                for array in (offsets, row_scales)
            )
            offset = builder.add(
                offset, builder.load(locate(column_offsets, column, width=lane_count), align=1)
            )
            value = builder.sitofp(builder.sub(builder.load(total), offset), floats)
            scales = builder.load(locate(column_scales, column, width=lane_count), align=1)
            target = locate((out, output), out_rows[row], column, width=lane_count)
            builder.store(builder.fmul(builder.fmul(value, scales), scale), target, align=1)

    index = types.intp
    return types.void(
        instructions, is_single_row, queries, rows, index, gallery, index, out
    ), generate


@partial(jit_kernel, _nrt=False)
def multiply_codes(
    instructions: InstructionSet,
    queries: IntegerRows,
    rows: IndexArray,
    gallery: IntegerPanels,
    out: Float32Array,
) -> None:
    """Fill ``out``, (len(rows), whole panels), with the product of ``rows`` of ``queries``."""
    panel_count, word_count, panel_width = gallery.words.shape
    chunk_size = max(_CHUNK_BYTES // (4 * word_count * panel_width), 1)
    blocked_count = len(rows) - len(rows) % instructions.rows
    for first_panel in range(0, panel_count, chunk_size):
        stop_panel = min(first_panel + chunk_size, panel_count)
        for row in range(0, blocked_count, instructions.rows):
            for panel in range(first_panel, stop_panel):
                _multiply_block(instructions, False, queries, rows, row, gallery, panel, out)
        for row in range(blocked_count, len(rows)):
            for panel in range(first_panel, stop_panel):
                _multiply_block(instructions, True, queries, rows, row, gallery, panel, out)
