"""Constructors, operators and components of vectors and matrices, which are all taken apart into scalars."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tilex.ir import build, types
from tilex.ir.ops import Expr
from tilex.lift.cpp import conversions, objects, operators
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import SCALARS, Array, CType, Scalar
from tilex.lift.cpp.operands import Operand, Place, Value, scalar
from tilex.lift.msl.typeset import Matrix, Vector, element_of
from tilex.lift.threads.values import choose


def vector(exprs: Sequence[Expr]) -> Value:
    return Value(Vector(SCALARS[exprs[0].dtype], len(exprs)), tuple(exprs))


def components(value: Value, count: int, dtype: types.DType) -> list[Expr]:
    """A vector's components, or a scalar repeated, as `dtype`."""
    exprs = [build.cast(expr, dtype) for expr in value.exprs]
    return exprs * count if isinstance(value.type, Scalar) else exprs


def conversion_cost(source: CType, target: CType) -> int | None:
    if isinstance(source, Vector) and isinstance(target, Vector):
        return conversions.PROMOTION if (source.element, source.count) == (target.element, target.count) else None
    if isinstance(source, Scalar) and isinstance(target, Vector):
        return 2 * conversions.CONVERSION + (source != target.element)
    return None


def construct(ctype: CType, arguments: Sequence[Value]) -> Value | None:
    if not all(isinstance(item.type, Scalar | Vector | Matrix) for item in arguments):
        return None
    given = [expr for item in arguments for expr in item.exprs]
    first = arguments[0].type
    if len(arguments) == 1 and isinstance(first, Scalar):
        if isinstance(ctype, Matrix):
            zero, rows = build.const(0, first.dtype), range(ctype.column.count)
            given = [given[0] if row == column else zero for column in range(ctype.columns) for row in rows]
        elif isinstance(ctype, Vector):
            given *= ctype.count
    elif isinstance(first, Matrix) and not (isinstance(ctype, Matrix) and ctype.columns == first.columns):
        return None
    if not isinstance(ctype, Scalar | Vector | Matrix) or len(given) != len(ctype.slots):
        return None
    dtype = ctype.slots[0].dtype
    assert dtype is not None
    return Value(ctype, tuple(build.cast(expr, dtype) for expr in given))


def operate(cx: Context, op: str, operands: Sequence[Value]) -> Value | None:
    if any(isinstance(item.type, Matrix) for item in operands):
        return _on_matrices(cx, op, operands)
    vectors = [item.type for item in operands if isinstance(item.type, Vector)]
    if not vectors or not all(element_of(item.type) for item in operands) or len({v.count for v in vectors}) > 1:
        return None
    count, dtype = vectors[0].count, vectors[0].element.dtype
    if op == "?:":
        dtype = common_dtype(operands[1:])
        arms = [components(arm, count, dtype) for arm in operands[1:]]
        return vector([*map(choose, components(operands[0], count, types.BOOL), *arms)])
    if len(operands) == 1:
        return vector([operators.on_element(cx, op, expr) for expr in operands[0].exprs])
    if op in ("&&", "||"):
        op, dtype = op[0], types.BOOL
    elif op not in operators.SHIFTS and vectors[0].element != vectors[-1].element:
        return None
    left, right = (components(item, count, dtype) for item in operands)
    return vector([operators.on_elements(cx, op, a, b) for a, b in zip(left, right, strict=True)])


def common_dtype(operands: Sequence[Operand]) -> types.DType:
    """The type that a function works in: its vectors' if it has any, else its scalars', unpromoted if they agree."""
    given = [item.type for item in operands]
    chosen: list[CType] = [ctype for ctype in given if isinstance(ctype, Vector)]
    dtypes = {element.dtype for ctype in chosen or given if (element := element_of(ctype))}
    return reduce(conversions.common_dtype, dtypes)


def dot(cx: Context, left: Sequence[Expr], right: Sequence[Expr]) -> Expr:
    products = [cx.b.located(build.mul(a, b)) for a, b in zip(left, right, strict=True)]
    return cx.b.located(reduce(build.add, products))


def _columns(value: Value) -> list[list[Expr]]:
    rows = value.type.column.count if isinstance(value.type, Matrix) else len(value.leaves)
    return [value.exprs[start : start + rows] for start in range(0, len(value.leaves), rows)]


def _rows(value: Value) -> list[list[Expr]]:
    return [list(row) for row in zip(*_columns(value), strict=True)]


def _matrix(columns: Sequence[Sequence[Expr]]) -> Value:
    column = Vector(SCALARS[columns[0][0].dtype], len(columns[0]))
    return Value(Matrix(column, len(columns)), tuple(expr for exprs in columns for expr in exprs))


def transposed(value: Value) -> Value:
    return _matrix(_rows(value))


def _on_matrices(cx: Context, op: str, operands: Sequence[Value]) -> Value | None:
    if not all(isinstance(item.type, Scalar | Vector | Matrix) for item in operands):
        return None
    matrix = next(item for item in operands if isinstance(item.type, Matrix))
    if len(operands) == 1:
        negated = tuple(operators.on_element(cx, op, expr) for expr in matrix.exprs)
        return Value(matrix.type, negated) if op in "+-" else None
    left, right = operands
    scales = op in "*/" and any(isinstance(item.type, Scalar) for item in operands)
    if scales or (op in "+-" and left.type == right.type):
        sides = (components(item, len(matrix.leaves), matrix.expr.dtype) for item in operands)
        return Value(matrix.type, tuple(operators.on_elements(cx, op, a, b) for a, b in zip(*sides, strict=True)))
    rows, columns = _rows(left) if isinstance(left.type, Matrix) else [left.exprs], _columns(right)
    if op != "*" or len(rows[0]) != len(columns[0]) or left.expr.dtype is not right.expr.dtype:
        return None
    product = [[dot(cx, row, column) for row in rows] for column in columns]
    is_matrix = isinstance(left.type, Matrix) and isinstance(right.type, Matrix)
    return _matrix(product) if is_matrix else vector([expr for exprs in product for expr in exprs])


def member(owner: Value | Place, name: str) -> Operand | None:
    """A swizzle, or a matrix's columns."""
    ctype = owner.type
    if isinstance(ctype, Matrix) and name == "columns":
        return replace(owner, type=Array(ctype.column, ctype.columns))
    letters = next((letters for letters in ("xyzw", "rgba") if set(name) <= set(letters)), "")
    if not isinstance(ctype, Vector) or not letters or len(name) > 4:
        return None
    picked = [letters.index(letter) for letter in name]
    return _picked(owner, ctype, picked) if max(picked) < ctype.count else None


def _picked(owner: Value | Place, ctype: Vector, picked: list[int]) -> Operand:
    if isinstance(owner, Value):
        exprs = [owner.exprs[k] for k in picked]
        return scalar(exprs[0]) if len(picked) == 1 else vector(exprs)
    positions = owner.positions or [slot.position for slot in ctype.slots]
    if len(picked) == 1:
        return owner.part(positions[picked[0]], ctype.element)
    return replace(owner, type=Vector(ctype.element, len(picked)), positions=tuple(positions[k] for k in picked))


def subscript(cx: Context, owner: Value | Place, index: Expr) -> Operand | None:
    ctype = owner.type
    if not isinstance(ctype, Vector | Matrix):
        return None
    number = build.int_of(index)
    if isinstance(ctype, Vector) and number is not None and 0 <= number < ctype.count:
        return _picked(owner, ctype, [number])
    place = objects.place_of(cx, owner)
    if isinstance(owner, Place) and place is not owner:
        place = replace(place, qualifiers=frozenset({"const"}))
    part, pointer = ctype.members[0].type, place.pointer
    if (start := pointer.offset.constant) is not None:
        pointer = replace(pointer, window=(start, start + len(ctype.members) * part.size))
    return Place(part, pointer.advanced(index, part.size), place.qualifiers)
