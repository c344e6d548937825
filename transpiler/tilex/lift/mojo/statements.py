"""Statements."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from tilex.ir import build
from tilex.ir.errors import InputError, TilexError, UnsupportedError
from tilex.ir.ops import Expr, Undef
from tilex.lift.mojo import objects, storage
from tilex.lift.mojo.context import Context
from tilex.lift.mojo.expressions import dunder, items_of, operate
from tilex.lift.mojo.library import METHODS
from tilex.lift.mojo.syntax import Node
from tilex.lift.mojo.values import (
    ArrayType,
    Items,
    Name,
    Place,
    Record,
    Scope,
    Tensor,
    describe,
    misfit,
    scalar,
    type_from,
    unknown,
)
from tilex.lift.threads.loops import run_loop
from tilex.lift.threads.rolled import Loop
from tilex.lift.threads.values import span, truth

#: A compile-time loop of more trips than the first is kept as a loop if it can be; the second is the most unrolled.
_ALWAYS_UNROLLED, MAX_UNROLLED = 64, 4096
#: The most trips of compile-time loops within each other, multiplied.
_MAX_COPIES = 16_384


@dataclass(frozen=True)
class Range:
    start: Expr
    stop: Expr
    step: Expr

    @property
    def constants(self) -> range | None:
        start, stop, step = (build.int_of(part) for part in (self.start, self.stop, self.step))
        return None if start is None or stop is None or not step else range(start, stop, step)


def _initial(c: Context, node: Node) -> object:
    """The value that a declaration gives, in its declared type."""
    kind = c.constant(node["type"], c.scope) if node.get("type") else None
    if not node.get("value"):
        return storage.undefined(type_from(c.subscript(kind, Items()) if hasattr(kind, "spec") else kind))
    saved, c.naming = c.naming, node.word("target")
    try:
        value = _assignment(c, node["value"]) if node["value"].kind == "assignment" else c.value(node["value"])
    finally:
        c.naming = saved
    c.mark(node)
    if kind is None and isinstance(value, Items) and node["value"].kind == "list":
        kind = ArrayType(None, len(value.positional))
    return c.convert(value, kind)


def _unpacked(target: Node, value: object) -> list[tuple[Node, object]]:
    if target.kind == "parenthesized":
        return _unpacked(target.children[0], value)
    if target.kind != "tuple":
        return [] if target.text == "_" else [(target, value)]
    parts = value.items if isinstance(value, Record) else value
    if not isinstance(parts, tuple) or len(parts) != len(target.children):
        raise misfit(value, f"a tuple of {len(target.children)}")
    return [pair for node, part in zip(target.children, parts, strict=True) for pair in _unpacked(node, part)]


def _declare(c: Context, target: Node, value: object) -> None:
    declared = {node.text: c.variable(node.text, c.load(part)) for node, part in _unpacked(target, value)}
    c.scope.names |= declared


def _declaration(c: Context, node: Node) -> None:
    if node.word("kind") == "ref":
        c.scope.names |= {name.text: part for name, part in _unpacked(node["target"], c.evaluate(node["value"]))}
        return
    if "__address_space" in node.decorators:
        _declare_in_space(c, node)
    else:
        _declare(c, node["target"], _initial(c, node))


def _declare_in_space(c: Context, node: Node) -> None:
    value, name = _initial(c, node), node.word("target")
    kind, leaves = storage.type_of(value), storage.flatten(value)
    dtypes = {leaf.dtype if isinstance(leaf, Undef) else None for leaf in leaves}
    if node.decorators["__address_space"].words[-1] != "SHARED" or len(dtypes) != 1 or not (dtype := dtypes.pop()):
        raise UnsupportedError("this variable with an address space", remedy="use stack_allocation")
    saved, c.naming = c.naming, name
    c.scope.names[name] = Place(c.shared(dtype, [build.const(len(leaves))]), kind)
    c.naming = saved


def _is_variable(c: Context, name: str) -> bool:
    """Whether assigning to a name changes something, rather than declaring it."""
    holder = c.scope.holder(name)
    return holder is not None and isinstance(holder.names[name], Place)


def _declare_by_assigning(c: Context, target: Node, value: object) -> None:
    """Such a variable belongs to the whole function, which matters only if it is named outside this block."""
    name, function = target.text, c.frame.function
    block = next(node for node in target.ancestors() if node.kind == "block")
    if function is None or function["body"].words.count(name) == block.words.count(name):
        c.scope.names[name] = c.variable(name, value)
    else:
        c.frame.scope.names[name] = storage.declare_early(c.b, name, value, c.frame.born)


def assign(c: Context, target: Node, value: object) -> None:
    if target.kind == "identifier" and not _is_variable(c, target.text):
        _declare_by_assigning(c, target, value)
        return
    if target.kind == "subscript":
        owner, items = c.evaluate(target["value"]), items_of(c, target["items"], c.value)
        c.mark(target)
        if objects.defines(owner, "__setitem__"):
            c.call(c.attribute(owner, "__setitem__"), items + Items((value,)))
            return
        place = c.subscript(owner, items)
    else:
        place = c.evaluate(target)
    if not isinstance(place, Place):
        raise unknown(place) if isinstance(place, Name) else InputError(f"{target.text} cannot be assigned to")
    implicit = target.kind == "identifier" and c.frame.scope.names.get(target.text) is place
    if implicit and isinstance(value, Tensor) and storage.type_of(value) != place.type:
        _declare_by_assigning(c, target, value)
    else:
        c.assign(place, value)


def _assignment(c: Context, node: Node) -> object:
    value = _initial(c, node)
    for target, part in _unpacked(node["target"], value):
        assign(c, target, part)
    return value


def _update(c: Context, node: Node) -> None:
    op, target = node.word("operator")[:-1], c.evaluate(node["target"])
    value = c.value(node["value"])
    c.mark(node)
    in_place = dunder(op, "i")
    is_tensor = isinstance(target, Tensor) or getattr(getattr(target, "type", None), "kind", None)
    if objects.defines(target, in_place) or (is_tensor and (Tensor, in_place) in METHODS):
        objects.call_method(c, target, in_place, value)
    elif isinstance(target, Place):
        c.assign(target, operate(c, op, c.load(target), value))
    else:
        assign(c, node["target"], operate(c, op, target, value))


def _return(c: Context, node: Node) -> None:
    frame = c.frame
    value = c.value(node["value"]) if node.get("value") else None
    c.mark(node)
    if value is not None and frame.result:
        c.assign(frame.result, value)
    elif value is not None:
        in_loop = any(
            outer.kind in ("for", "while") for outer in takewhile(lambda n: n is not frame.function, node.ancestors())
        )
        frame.result = storage.declare_early(c.b, "", c.convert(value, frame.result_type), frame.born, zeroed=in_loop)
    c.b.leave("return")


def _jump(c: Context, node: Node) -> None:
    if not c.b.leave("break" if node.kind == "break" else "continue"):
        raise InputError(f"{node.kind} stands outside any loop")


def _condition(c: Context, node: Node) -> Expr:
    value = c.constant(node["condition"], c.scope) if node.is_comptime else c.evaluate(node["condition"])
    c.mark(node["condition"])
    return objects.truth(c, value)


def _if(c: Context, node: Node) -> None:
    def otherwise() -> None:
        if (rest := node.get("otherwise")) is not None:
            _if(c, rest) if rest.kind == "elif" else c.run(rest["body"])

    c.b.branch(_condition(c, node), partial(c.run, node["body"]), otherwise)


def loop(c: Context, test: Callable[[], Expr], body: Callable[[], object], update: Callable[[], object]) -> None:
    loc = c.b.loc

    def located(action: Callable[[], object]) -> None:
        c.b.loc = loc
        action()

    run_loop(c.b, Loop(test, body, partial(located, update), c.launching.may_overlap))


def _with_else(c: Context, node: Node, run: Callable[[Callable[[], None]], None]) -> None:
    """Run a loop, and its `else` on the threads that made no `break`."""
    if not node.get("otherwise"):
        run(partial(c.run, node["body"]))
        return
    broke = c.b.cell(build.FALSE, "broke")

    def body() -> None:
        c.run(node["body"])
        flag = next(flag for jump, flag in reversed(c.b.exits) if jump == "break")
        c.b.set(broke, build.or_(broke.expr, flag.expr))

    run(body)
    c.b.unless_left(lambda: c.b.branch(broke.expr, lambda: None, partial(c.run, node["otherwise"]["body"])))


def _while(c: Context, node: Node) -> None:
    _with_else(c, node, lambda body: loop(c, partial(_condition, c, node), body, lambda: None))


def count(c: Context, values: Range, name: str, body: Callable[[Expr], object]) -> None:
    """Run `body` with each value of a range."""
    b, (low, high) = c.b, span(values.step)
    if low <= 0 <= high and not c.launching.grants(build.gt(values.step, 0)):
        b.claim(build.gt(values.step, 0), "overflow", "the step of a range that is not constant must be positive")
    counter = b.cell(values.start, name)
    test = partial(build.compare, "gt" if high < 0 else "lt")
    loop(
        c,
        lambda: test(counter.expr, values.stop),
        lambda: body(counter.expr),
        lambda: b.set(counter, build.add(counter.expr, values.step)),
    )


def _for(c: Context, node: Node) -> None:
    target = node["target"]
    values = c.constant(node["values"], c.scope) if node.is_comptime else c.evaluate(node["values"])
    c.mark(node)

    def run(body: Callable[[], None]) -> None:
        def trip(value: object) -> None:
            with c.inside(Scope(c.scope)):
                if node.is_comptime or node.word("kind") == "ref":
                    c.scope.names |= {name.text: part for name, part in _unpacked(target, value)}
                else:
                    _declare(c, target, value)
                body()

        if isinstance(kind := storage.type_of(values), ArrayType):
            _unroll(c, [c.subscript(values, Items((k,))) for k in range(kind.count or 0)], trip)
        elif isinstance(loaded := c.load(values), Range):
            _over_range(c, loaded, target.text.strip("_"), trip, node.is_comptime)
        elif isinstance(loaded, tuple | Items):
            _unroll(c, list(loaded if isinstance(loaded, tuple) else loaded.positional), trip)
        else:
            raise UnsupportedError(f"a loop over {describe(loaded)}", remedy="loop over a range")

    _with_else(c, node, run)


def _over_range(c: Context, values: Range, name: str, trip: Callable[[object], None], is_comptime: bool) -> None:
    rolled = partial(count, c, values, name, lambda value: trip(scalar(value)))
    known = values.constants if is_comptime else None
    if known is None:
        rolled()
        return
    if known[_ALWAYS_UNROLLED:]:
        with suppress(TilexError):
            c.b.commit(c.b.trial(rolled))
            return
    if known[MAX_UNROLLED:]:
        raise UnsupportedError(f"a compile-time loop of more than {MAX_UNROLLED:,} trips")
    _unroll(c, [scalar(build.const(number, values.start.dtype)) for number in known], trip)


def _unroll(c: Context, values: list[object], trip: Callable[[object], None]) -> None:
    if (copies := c.copies * len(values)) > _MAX_COPIES:
        problem = f"nested compile-time loops of more than {_MAX_COPIES:,} trips in all"
        raise UnsupportedError(problem, remedy="make the outer ones run-time loops")

    def once(position: int) -> None:
        outer = c.instance, c.copies
        c.instance, c.copies = (*c.instance, position), copies
        try:
            with c.b.region("continue"):
                trip(values[position])
        finally:
            c.instance, c.copies = outer

    with c.b.region("break"):
        c.b.sequence([partial(once, position) for position in range(len(values))])


def _assert(c: Context, node: Node) -> None:
    """A run-time assertion is compiled out of a release build."""
    if node.get("comptime"):
        with suppress(UnsupportedError):
            require(c, c.constant(node["condition"], c.scope), node["condition"].text)


def require(c: Context, condition: object, text: str) -> None:
    if truth(objects.truth(c, condition)) is False:
        message = f"a compile-time assertion fails: {' '.join(text.split())}"
        raise InputError(message, remedy="give other parameters under constants in the launch file")


def _with(c: Context, node: Node) -> None:
    if any(part.words[0] != "PDL" for part in node.children if part.kind == "context"):
        raise UnsupportedError("a with statement in a kernel")
    c.run(node["body"])  # it only overlaps this launch with others


def walrus(c: Context, node: Node) -> object:
    assign(c, node["target"], c.value(node["value"]))
    return c.value(node["target"])


def closure_scope(c: Context, node: Node) -> Scope:
    """The scope of a nested function, with a copy of each variable that it captures by value."""
    lists = [effect.text[1:-1] for effect in node.children if effect.kind == "effect" and effect.text[0] == "{"]
    captures = [item.replace("^", " ^").split() for text in lists for item in text.split(",")]
    copied = {word for item in captures if {"var", "^"} & set(item) for word in item}
    if ["var"] in captures:
        copied |= set(node.words) - {item[-1] for item in captures if item}
    if "__copy_capture" in node.decorators:
        copied |= set(node.decorators["__copy_capture"].words)
    variables = sorted(name for name in copied if _is_variable(c, name))
    return Scope(c.scope, {name: storage.declare(c.b, name, c.load(c.look_up(name, c.scope))) for name in variables})


RULES: dict[str, Callable[[Context, Node], object]] = {
    "expression_statement": lambda c, node: c.evaluate(node.children[0]),
    "pass": lambda c, node: None,
    "declaration": _declaration,
    "assignment": _assignment,
    "update": _update,
    "return": _return,
    "break": _jump,
    "continue": _jump,
    "if": _if,
    "while": _while,
    "for": _for,
    "assert": _assert,
    "with": _with,
}
