"""Statements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

from tilex.ir import build
from tilex.ir.kernel import Space
from tilex.ir.ops import Expr
from tilex.lift.cpp import conversions, deduction, expressions, initial, objects, overloads, templates, typenames
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import AUTO, CONST, INT, VOID, Array, CType, Reference, Struct, bare, qualified, split
from tilex.lift.cpp.operands import NOTHING, Operand, Place, Value, number
from tilex.lift.cpp.scopes import RECORDS, Scope, declare, declared_name
from tilex.lift.cpp.syntax import Node
from tilex.lift.threads.builder import Cell
from tilex.lift.threads.loops import run_loop
from tilex.lift.threads.pointers import Pointer
from tilex.lift.threads.private import Private
from tilex.lift.threads.rolled import Loop
from tilex.lift.threads.spills import Column, Spills
from tilex.lift.threads.values import truth


def execute(cx: Context, node: Node, scope: Scope) -> None:
    cx.at(node)
    handler = _HANDLERS.get(node.kind)
    if handler is None:
        raise cx.unsupported(f"this {node.kind.replace('_', ' ')}")
    handler(cx, node, scope)


def _run_all(cx: Context, nodes: Sequence[Node], scope: Scope) -> None:
    inner = Scope(scope)
    cx.b.sequence([partial(execute, cx, node, inner) for node in nodes])


def _discard(cx: Context, node: Node | None, scope: Scope) -> None:
    if node is not None:
        expressions.evaluate(cx, node, scope)


def _declaration(cx: Context, node: Node, scope: Scope) -> None:
    if node["type"].kind in (*RECORDS, "enum_specifier"):
        declare(scope, node["type"])
    for declarator in node.all("declarator"):
        name = declared_name(declarator)
        if name is None or declarator.kind == "function_declarator":
            raise cx.unsupported("a function declared inside another", "initialise a variable with = or braces")
        value = declarator.get("value") or node.get("value")
        declared = deduction.class_type(cx, node, value, scope) or typenames.declared_type(cx, node, declarator, scope)
        is_constant = "constexpr" in node.specifiers
        declared = qualified(declared, CONST) if is_constant else declared
        ctype, qualifiers = split(declared)
        if place := cx.dialect.allocate(cx, name.text, ctype, qualifiers, declarator):
            scope.names[name.text] = place  # no initial value is promised for memory that threads share
            continue
        if "static" in node.specifiers and not qualifiers:
            raise cx.unsupported(f"the static variable {name.text}", "make it constant, or an ordinary variable")
        with cx.b.mode("folding", is_constant or cx.b.folding):
            given = initial.evaluate_initializer(cx, value, scope)
            if cx.spills and not qualifiers and not cx.b.folding and _is_plain_array(ctype):
                scope.names[name.text] = _array(cx, cx.spills, name, ctype, given)
                continue
            variable = initial.variable(cx, name.text, declared, given)
        if qualifiers and isinstance(ctype, Array) and isinstance(variable, Place):
            objects.freeze(cx, variable)
        if name.kind == "structured_binding_declarator":
            _bind_members(cx, name, objects.place_of(cx, variable), scope)
        else:
            scope.names[name.text] = variable


def _is_plain_array(ctype: CType) -> bool:
    """Whether this is an array of a stated length, filled by scalars of one type."""
    if not isinstance(ctype, Array) or not isinstance(ctype.count, int):
        return False
    dtype, *others = {slot.dtype for slot in ctype.element.slots} or {None}
    return dtype is not None and not others and len(ctype.element.slots) * dtype.size == ctype.element.size


def _array(cx: Context, spills: Spills, name: Node, ctype: CType, given: initial.Initializer) -> Place:
    key = name, str(ctype)
    if key in spills.keys:
        place = Place(ctype, Pointer((cx.once(key, lambda: _column(cx, name.text, ctype)),)))
    else:
        place = objects.new_object(cx, objects.blank(ctype), name.text)
        (target,) = place.pointer.targets
        assert isinstance(target, Private)
        spills.watch(target, key)
    initial.initialize(cx, place, given)
    return place


def _column(cx: Context, name: str, ctype: CType) -> Column:
    dtype, count = ctype.slots[0].dtype, len(ctype.slots)
    assert dtype is not None
    memory = cx.local_buffer(name, dtype, (build.const(count), build.const(cx.b.size)), Space.SCRATCH)
    cx.locals[-1] = replace(cx.locals[-1], private=True)
    return Column(name, memory, count)


def _local_type(cx: Context, node: Node, scope: Scope) -> None:
    earlier = scope.so_far()
    declare(scope, node)
    for entry in scope.names.values() if node.kind == "alias_declaration" else ():
        if isinstance(entry, list) and entry[-1].node is node:
            entry[-1].scope = earlier


def _bind_members(cx: Context, pattern: Node, place: Place, scope: Scope) -> None:
    if len(pattern.children) != len(place.type.members):
        raise cx.error(f"{place.type} does not have {len(pattern.children)} members")
    for name, member in zip(pattern.children, place.type.members, strict=True):
        scope.names[name.text] = place.part(member.position, member.type)


def _clause(cx: Context, node: Node, scope: Scope) -> Operand:
    """What stands in the parentheses of an `if`, `while` or `switch`, which may declare variables in `scope`."""
    if node.kind != "condition_clause":
        return expressions.rvalue(cx, node, scope)
    if first := node.get("initializer"):
        execute(cx, first.children[0], scope)
    value = node["value"]
    if value.kind == "declaration":
        execute(cx, value, scope)
        value = declared_name(value["declarator"]) or value
    return expressions.rvalue(cx, value, scope)


def _if(cx: Context, node: Node, outer: Scope) -> None:
    scope = Scope(outer)
    with cx.b.mode("folding", cx.b.folding or node.tree.words.texts[node.first_word + 1] == "constexpr"):
        condition = conversions.condition(cx, _clause(cx, node["condition"], scope))
    otherwise = node.get("alternative")
    cx.at(node)
    cx.b.branch(
        condition,
        partial(_run_all, cx, [node["consequence"]], scope),
        partial(_run_all, cx, otherwise.children if otherwise else [], scope),
    )


def _loop(cx: Context, node: Node, outer: Scope) -> None:
    scope = Scope(outer)
    if first := node.get("initializer"):
        (execute if first.kind == "declaration" else _discard)(cx, first, scope)
    condition = node.get("condition")
    if condition and condition.kind == "condition_clause" and condition["value"].kind == "declaration":
        raise cx.unsupported("a declaration in a loop's condition", "declare the variable before the loop")

    def test() -> Expr:
        return conversions.condition(cx, _clause(cx, condition, scope)) if condition else build.TRUE

    body, update = partial(_run_all, cx, [node["body"]], scope), partial(_discard, cx, node.get("update"), scope)
    cx.at(node)
    run_loop(cx.b, Loop(test, body, update, cx.dialect.may_overlap), test_first=node.kind != "do_statement")


def _range_loop(cx: Context, node: Node, scope: Scope) -> None:
    items = expressions.evaluate(cx, node["right"], scope)
    if isinstance(items, Value):
        items = objects.place_of(cx, items)
    size = overloads.members(items.type, "size") if isinstance(items.type, Struct) else None
    if size and size.declared[0].node.tree is cx.dialect.library and isinstance(items, Place):
        items = items.part(0, items.type.members[0].type)
    name = declared_name(node["declarator"])
    if not isinstance(items.type, Array) or name is None or name.kind != "identifier":
        raise cx.unsupported(f"a range loop over {items.type}", "loop over an index")
    b, length = cx.b, items.type.length
    position = b.cell(number(0, INT).expr)

    def body() -> None:
        element = expressions.subscript(cx, items, Value(INT, (position.expr,)), scope)
        declared = typenames.declared_type(cx, node, node["declarator"], scope)
        _run_all(cx, [node["body"]], Scope(scope, {name.text: initial.variable(cx, name.text, declared, [element])}))

    def update() -> None:
        b.set(position, build.add(position.expr, 1))

    run_loop(b, Loop(lambda: build.lt(position.expr, length), body, update, cx.dialect.may_overlap))


def _switch(cx: Context, node: Node, outer: Scope) -> None:
    scope = Scope(outer)
    value = conversions.integer(cx, _clause(cx, node["condition"], scope))
    value = build.cast(value, conversions.promoted(value.dtype))
    steps: list[Node] = []
    labels: dict[int, list[Expr]] = {}
    default = None
    for case in node["body"].children:
        cx.at(case)
        if case.kind != "case_statement":
            raise cx.unsupported("a statement before a switch's first case", "move it before the switch")
        if label := case.get("value"):
            constant = expressions.constant_integer(cx, label, scope, "a case")
            labels.setdefault(len(steps), []).append(build.eq(value, constant))
        else:
            default = len(steps)
        steps += [child for child in case.children if child is not label]

    def run_from(start: int | None) -> None:
        with cx.b.region("break"):
            _run_all(cx, [] if start is None else steps[start:], scope)

    def choose(entries: list[tuple[int, Expr]]) -> None:
        if not entries:
            return run_from(default)
        cx.b.branch(entries[0][1], partial(run_from, entries[0][0]), partial(choose, entries[1:]))

    cx.at(node)
    tests = [(start, reduce(build.or_, found)) for start, found in labels.items()]
    choose([entry for entry in tests if truth(entry[1]) is not False])


def _jump(cx: Context, node: Node, scope: Scope) -> None:
    if not cx.b.leave("break" if node.kind == "break_statement" else "continue"):
        raise cx.error(f"this {node.words[0]} is outside any loop")


def _return(cx: Context, node: Node, scope: Scope) -> None:
    frame = cx.frame
    operand = expressions.evaluate(cx, node.children[0], scope) if node.children else NOTHING
    cx.at(node)
    if frame.result is None or templates.is_open(frame.result):
        frame.result = templates.with_auto(cx, frame.result or AUTO, operand)
    ctype = bare(frame.result)
    if ctype is not VOID:
        if isinstance(ctype, Reference):
            value = Value(ctype, (conversions.bind_reference(cx, operand, ctype).pointer,))
        else:
            value = conversions.convert(cx, operand, ctype)
        frame.cells = frame.cells or [Cell(leaf, "", frame.born, lenient=True) for leaf in objects.blank(ctype).leaves]
        for cell, leaf in zip(frame.cells, value.leaves, strict=True):
            cx.b.set(cell, leaf)
    cx.b.leave("return")


def _static_assert(cx: Context, node: Node, scope: Scope) -> None:
    condition = conversions.condition(cx, expressions.constant(cx, node["condition"], scope, "a static_assert"))
    if not truth(condition):
        cx.at(node)
        raise cx.error(f"this static_assert fails: {' '.join(node['condition'].words)}")


_HANDLERS: dict[str, Callable[[Context, Node, Scope], None]] = {
    "compound_statement": lambda cx, node, scope: _run_all(cx, node.children, scope),
    "expression_statement": lambda cx, node, scope: _discard(cx, next(iter(node.children), None), scope),
    "declaration": _declaration,
    "if_statement": _if,
    **dict.fromkeys(("for_statement", "while_statement", "do_statement"), _loop),
    "for_range_loop": _range_loop,
    "switch_statement": _switch,
    **dict.fromkeys(("break_statement", "continue_statement"), _jump),
    "return_statement": _return,
    "static_assert_declaration": _static_assert,
    **dict.fromkeys(
        ("type_definition", "alias_declaration", "using_declaration", "enum_specifier", *RECORDS),
        _local_type,
    ),
}
