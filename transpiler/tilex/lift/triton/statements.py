"""Running Python statements into IR statements: assignments, branches, loops and inlined calls."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial, reduce

import libcst as cst

from tilex.ir import build, walk
from tilex.ir.errors import InputError, TilexError, UnsupportedError
from tilex.ir.ops import Atomic, Carried, Expr, For, If, Load, Merge, Var, While
from tilex.ir.types import BOOL, INDEX
from tilex.lift.triton import arithmetic, memory, tiles
from tilex.lift.triton.expressions import Expressions, kind_of
from tilex.lift.triton.files import assigned_names, descendants, statements_of
from tilex.lift.triton.host import items_of
from tilex.lift.triton.names import Frame
from tilex.lift.triton.values import (
    Clash,
    Definition,
    Either,
    External,
    Pointer,
    Range,
    Value,
    Weak,
    Window,
    WrongTypeError,
    map_tensors,
    require_alike,
    tensors_of,
)

MAX_CALL_DEPTH = 24
#: A statement, or the binding of an unrolled loop's variable.
_Step = cst.CSTNode | tuple[cst.BaseExpression, Value]
_Variables = dict[str, Value]
_RESULT = "the result"


def parameters(function: cst.FunctionDef | cst.Lambda) -> list[cst.Param]:
    return [*function.params.posonly_params, *function.params.params, *function.params.kwonly_params]


def _returns(node: cst.CSTNode) -> bool:
    return any(isinstance(inner, cst.Return) for inner in descendants(node))


def _same_subject(first: cst.BaseExpression, second: cst.BaseExpression) -> bool:
    compares = isinstance(first, cst.Comparison) and isinstance(second, cst.Comparison)
    return compares and first.children[0].deep_equals(second.children[0])


def _with_tensors(value: Value, tensors: Iterable[Expr]) -> Value:
    supply = iter(tensors)
    return map_tensors(value, lambda _: next(supply))


def _materialised(value: Value) -> Value:
    """Numbers as tensors, which is what assigning them does in a kernel."""
    if isinstance(value, tuple):
        return tuple(map(_materialised, value))
    return arithmetic.tensor(value) if arithmetic.is_scalar(value) else value


class Interpreter(Expressions):
    _depth = 0
    #: The ids of the `elif`s that end a choice by one name's value, which is not meant to have any other.
    _last_cases: frozenset[int] = frozenset()

    def inline(self, function: Definition, args: list[Value], keywords: dict[str, Value]) -> Value:
        node = function.node
        if isinstance(node, cst.ClassDef):
            raise UnsupportedError(f"an instance of the class {node.name.value}")
        if self._depth >= MAX_CALL_DEPTH:
            raise InputError(f"calls nest deeper than the limit of {MAX_CALL_DEPTH}")
        variables = {**function.closure, **self._bound_arguments(function, node, args, keywords)}
        frame = Frame(function.file, variables, host=not function.jit, caller=self.loc)
        self._depth += 1
        try:
            if isinstance(node, cst.Lambda):
                result = self.evaluate(node.body, frame)
            else:
                result = self.run(statements_of(node.body), frame)
        finally:
            self._depth -= 1
        self.loc = frame.caller or self.loc
        return result

    def _bound_arguments(
        self, function: Definition, node: cst.FunctionDef | cst.Lambda, args: list[Value], keywords: _Variables
    ) -> _Variables:
        params = parameters(node)
        names = [param.name.value for param in params]
        bound = dict(zip(names, args, strict=False))
        if isinstance(node.params.star_arg, cst.Param):
            bound[node.params.star_arg.name.value] = tuple(args[len(names) :])
        elif len(args) > len(names):
            raise InputError(f"the function takes {len(names)} arguments, but is given {len(args)}")
        for name, value in keywords.items():
            if name in bound or name not in names:
                raise InputError(f"the argument {name} is {'given twice' if name in bound else 'unknown'}")
            bound[name] = value
        for name, param in zip(names, params, strict=True):
            if name not in bound:
                if param.default is None:
                    raise InputError(f"the argument {name} is missing")
                bound[name] = self.evaluate(param.default, Frame(function.file))
        return bound

    def run(self, steps: Iterable[_Step], frame: Frame) -> Value:
        """Run statements to their end or to a `return`, and give what is returned."""
        pending = deque(steps)
        while pending:
            step = pending.popleft()
            if isinstance(step, tuple):
                self._bind(*step, frame)
                continue
            self.place(step, frame)
            if isinstance(step, cst.Return):
                return self.evaluate(step.value, frame) if step.value else None
            if isinstance(step, cst.If):
                condition = self.truth(self.evaluate(step.test, frame))
                orelse = step.orelse
                otherwise = statements_of(orelse.body) if isinstance(orelse, cst.Else) else [orelse] if orelse else []
                if isinstance(orelse, cst.If) and not orelse.orelse and _same_subject(step.test, orelse.test):
                    self._last_cases |= {id(orelse)}
                sides = statements_of(step.body), otherwise
                self.place(step, frame)
                if isinstance(condition, bool):
                    pending.extendleft(reversed(sides[not condition]))
                elif _returns(step):
                    # What follows becomes part of each side, and is run only by those that do not return.
                    then, other = (partial(self._rest, [*side, *pending], frame) for side in sides)
                    return self.branch(condition, then, other)[_RESULT]
                else:
                    rest = list(pending) if id(step) in self.guesses.split else []
                    if any(_returns(later) for later in rest if not isinstance(later, tuple)):
                        then, other = (partial(self._rest, [*side, *rest], frame) for side in sides)
                        return self.branch(condition, then, other)[_RESULT]
                    then, other = (partial(self._side, [*side, *rest], frame) for side in sides)
                    frame.variables = self.branch(condition, then, other, step)
                    pending = deque() if rest else pending
            elif isinstance(step, cst.For):
                pending.extendleft(reversed(self._for(step, frame)))
            else:
                self._simple(step, frame)
        return None

    def _rest(self, steps: list[_Step], frame: Frame) -> _Variables:
        return {_RESULT: self.run(steps, replace(frame, variables=dict(frame.variables)))}

    def _side(self, steps: Iterable[_Step], frame: Frame) -> _Variables:
        inner = replace(frame, variables=dict(frame.variables))
        self.run(steps, inner)
        return inner.variables

    def _simple(self, stmt: cst.CSTNode, frame: Frame) -> None:
        match stmt:
            case cst.Assign():
                value = self.evaluate(stmt.value, frame)
                for item in stmt.targets:
                    self.assign(item.target, value, frame)
            case cst.AnnAssign(value=cst.BaseExpression() as node):
                constant = self.is_constexpr(stmt.annotation, frame)
                (self._bind if constant else self.assign)(stmt.target, self.evaluate(node, frame), frame)
            case cst.AugAssign():
                left, right = self.evaluate(stmt.target, frame), self.evaluate(stmt.value, frame)
                self.place(stmt, frame)
                self.assign(stmt.target, self.operate(stmt.operator, left, right), frame)
            case cst.Expr():
                self.evaluate(stmt.value, frame)
            case cst.While():
                self._while(stmt, frame)
            case cst.Assert():
                holds = self.evaluate(stmt.test, frame)
                self.place(stmt, frame)
                tiles.device_assert(self, holds if isinstance(holds, Expr | Weak) else self.truth(holds))
            case cst.Pass() | cst.AnnAssign():
                pass
            case _:
                raise UnsupportedError(f"this kind of statement ({kind_of(stmt)})")

    def is_constexpr(self, annotation: cst.Annotation | None, frame: Frame) -> bool:
        value = self.attempt(annotation.annotation, Frame(frame.file)) if annotation else None
        return value == External("tl.constexpr") or (isinstance(value, str) and "constexpr" in value)

    def assign(self, target: cst.BaseExpression, value: Value, frame: Frame) -> None:
        self._bind(target, value if frame.host else _materialised(value), frame)

    def _bind(self, target: cst.BaseExpression, value: Value, frame: Frame) -> None:
        if isinstance(target, cst.Name):
            frame.variables[target.value] = self._named(value, target.value) if isinstance(value, Expr) else value
        elif isinstance(target, cst.Tuple | cst.List):
            if not isinstance(value, tuple) or len(value) != len(target.elements):
                raise InputError(f"this needs {len(target.elements)} values to unpack")
            for element, item in zip(target.elements, value, strict=True):
                self._bind(element.value, item, frame)
        else:
            raise UnsupportedError(f"an assignment to this kind of target ({kind_of(target)})")

    def _named(self, value: Expr, name: str) -> Expr:
        last = self.body[-1] if self.body else None
        if isinstance(last, Load | Atomic) and last.result == value:
            self.body[-1] = replace(last, result=build.named(last.result, name))
        return build.named(value, name) if value.operands or isinstance(value, Var) else value

    def branch(
        self,
        condition: Value,
        then: Callable[[], _Variables],
        otherwise: Callable[[], _Variables],
        node: cst.If | None = None,
    ) -> _Variables:
        """Lift both sides of a condition that is known only at run time, and merge the values that they give.

        The sides of a statement, `node`, may leave variables that cannot be merged.
        """
        test, loc = arithmetic.tensor(condition), self.loc
        if build.squeezed(test.shape):
            raise InputError("the condition is a tensor, not a scalar", remedy="use tl.where")
        test = build.reshape(test, ())
        with self.nested() as first_body:
            first = self._attempted(then, condition, True)
        with self.nested() as second_body:
            second = self._attempted(otherwise, condition, False)
        self.loc = loc
        inside = walk.defined_in([*first_body, *second_body])
        merges: list[Merge] = []

        def merged(name: str, a: Expr, b: Expr) -> Expr:
            local = bool(inside) and (walk.depends_on(a, inside) or walk.depends_on(b, inside))
            if a == b or not (local or (a.shape and a.dtype.is_float)):
                return build.named(build.select(test, a, b), name) if a != b else a
            merges.append(Merge(build.var(a.dtype, a.shape, name, loc), a, b))
            self.guesses.flows[merges[-1].result] = [a, b]
            return merges[-1].result

        def joined(name: str, a: Value, b: Value) -> Value:
            if isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b):
                return tuple(joined(name, *pair) for pair in zip(a, b, strict=True))
            if a is b or (a == b and not tensors_of(a)):
                return a
            if arithmetic.is_scalar(a) and arithmetic.is_scalar(b) and isinstance(condition, Weak):
                return arithmetic.weak_choice(test, a, b)
            if arithmetic.is_scalar(a) or arithmetic.is_scalar(b):
                a, b = arithmetic.promoted(a, b)
            if any(isinstance(item, Pointer) for item in (a, b)) and any(isinstance(item, Expr) for item in (a, b)):
                self.guesses.pointer_in(a if isinstance(a, Expr) else b)
            is_choice = not name and isinstance(a, Pointer | Either) and isinstance(b, Pointer | Either)
            if is_choice and not any(walk.depends_on(tile, inside) for tile in tensors_of((a, b))):
                return memory.chosen(self, test, a, b)
            require_alike(name or "the value", a, b)
            label = name if name.isidentifier() else ""
            return _with_tensors(a, map(partial(merged, label), tensors_of(a), tensors_of(b)))

        def joined_or_clash(name: str, a: Value, b: Value) -> Value:
            if isinstance(a, Clash) or isinstance(b, Clash):
                inner = a if isinstance(a, Clash) else b
                exhausted = node is not None and a is not b and id(inner.branch) in self.guesses.split
                return Clash(inner.error, node, condition) if node and exhausted else inner
            try:
                return joined(name, a, b)
            except TilexError as error:
                # Triton itself refuses two types under a run-time condition, so one of them was guessed wrongly.
                if node and (isinstance(condition, Weak) or isinstance(error, UnsupportedError)):
                    return Clash(error, node, condition)
                self.settled_otherwise(condition, False)
                raise

        if isinstance(condition, Weak):
            # Triton decides this condition as it compiles, so what one side defines lives on.
            by_trip = any(isinstance(leaf, Var) for leaf in walk.leaves(test))  # then it lives on into later trips
            for this, other in ((first, second), (second, first)):
                for name in [name for name in this if name not in other]:
                    if node and (by_trip or (this is first and id(node) in self._last_cases)):
                        other[name] = Clash(InputError(f"{name} is not defined in every case"), node, condition)
                        continue
                    other[name] = map_tensors(this[name], lambda v: build.broadcast(build.undef(v.dtype), v.shape))
        variables = {
            name: joined_or_clash(name, value, second[name]) for name, value in first.items() if name in second
        }
        if first_body or second_body or merges:
            if first_body or not second_body:
                self.body.append(If(test, tuple(first_body), tuple(second_body), tuple(merges), loc=loc))
            else:
                swapped = tuple(Merge(item.result, item.if_false, item.if_true) for item in merges)
                self.body.append(If(build.not_(test), tuple(second_body), (), swapped, loc=loc))
        return variables

    def _attempted(self, side: Callable[[], _Variables], condition: Value, taken_if: bool) -> _Variables:
        """A side that cannot be lifted need not be, if a constexpr that has no value can rule it out."""
        try:
            return side()
        except TilexError as error:
            if isinstance(error, WrongTypeError):
                self.guesses.mend(error)
            self.settled_otherwise(condition, not taken_if)
            raise

    def _for(self, stmt: cst.For, frame: Frame) -> list[_Step]:
        """Lift a loop, or give the steps that it unrolls to."""
        span = self.evaluate(stmt.iter, frame)
        self.place(stmt, frame)
        if stmt.orelse:
            raise UnsupportedError("else after a loop")
        if not isinstance(span, Range) or frame.host or (span.unrolled and not self._rolls(span)):
            steps: list[_Step] = []
            for item in items_of(self, span):
                steps += [(stmt.target, item), *statements_of(stmt.body)]
            return steps
        span = replace(span, step=self.refreshed(span.step))
        given = span.start, span.stop, span.step
        dtype = reduce(
            arithmetic.promoted_integer, [arithmetic.integer(item, "a loop's bound").dtype for item in given]
        )
        start, stop, step = (build.cast(arithmetic.convert(item, dtype), INDEX) for item in given)
        if start.shape or stop.shape or step.shape or step == build.ZERO or not isinstance(stmt.target, cst.Name):
            raise InputError("a loop takes one variable, scalar bounds and a step that is not 0")
        name, loc = stmt.target.value, self.loc
        counter = build.var(INDEX, (), name, loc)
        position: Expr = counter
        if isinstance(span.step, int) and span.step < 0:
            position = build.sub(start, counter)
            start, stop, step = build.ZERO, build.sub(start, stop), build.const(-span.step)
        self.guesses.flows[counter] = [start]
        inner, starts = self._entered(stmt, frame, name)
        inner.variables[name] = Weak(position) if span.unrolled else build.named(build.cast(position, dtype), name)
        with self.nested() as statements:
            self.run(statements_of(stmt.body), inner)
        self.loc = loc
        carried = self._left(stmt, frame, inner, starts, list(walk.all_inputs(statements)))
        self.body.append(For(counter, start, stop, step, tuple(statements), carried, loc=loc))
        if span.unrolled:  # unrolling would have left these defined
            lost = InputError("a variable of a loop is used after it")
            frame.variables |= {key: Clash(lost, stmt, None) for key in {name, *assigned_names(stmt.body)} - {*starts}}
        return []

    def _rolls(self, span: Range) -> bool:
        """Whether a static range covers a problem size, so that only a loop serves every launch."""
        bounds = [bound.expr for bound in map(self.refreshed, (span.start, span.stop)) if isinstance(bound, Weak)]
        names = {symbol.key for symbol in walk.symbols(bounds)}
        is_tiled = isinstance(span.step, int) and span.step > 1
        has_counter = any(isinstance(leaf, Var) for leaf in walk.leaves(*bounds))
        is_sized = has_counter or (bool(names) and (is_tiled or not names.isdisjoint(self.guesses.sizes)))
        rolls = self.guesses.may_roll and is_sized and isinstance(self.refreshed(span.step), int)
        self.guesses.has_rolled |= rolls
        return rolls

    def _while(self, stmt: cst.While, frame: Frame) -> None:
        if stmt.orelse or frame.host:
            raise UnsupportedError("else after a loop" if stmt.orelse else "a while loop outside a jit function")
        loc = self.loc
        inner, starts = self._entered(stmt, frame, "")
        with self.nested() as testing:
            condition = self._scalar_test(stmt.test, inner)
        # A test that reads memory is made before the loop and at the end of each trip, and carried between.
        first = self._scalar_test(stmt.test, frame) if testing else None
        with self.nested() as statements:
            self.run(statements_of(stmt.body), inner)
            extra = []
            if first is not None:
                condition = build.var(BOOL, (), "again", loc)
                extra = [Carried(condition, first, self._scalar_test(stmt.test, inner), build.var_like(condition))]
        self.loc = loc
        roots = [condition, *walk.all_inputs(statements), *(item.next for item in extra)]
        carried = self._left(stmt, frame, inner, starts, roots)
        self.body.append(While(condition, tuple(statements), (*carried, *extra), loc=loc))

    def _scalar_test(self, node: cst.BaseExpression, frame: Frame) -> Expr:
        return build.reshape(arithmetic.tensor(self.truth(self.evaluate(node, frame))), ())

    def _entered(self, loop: cst.For | cst.While, frame: Frame, counter: str) -> tuple[Frame, _Variables]:
        """The frame of a loop's body, and the value at the start of a trip of each variable that it assigns."""
        if _returns(loop):
            raise InputError("Triton has no return inside a loop")

        def running(name: str, init: Expr) -> Expr:
            var = build.var(init.dtype, init.shape, name, self.loc)
            self.guesses.flows[var] = [init]
            return var

        names = [name for name in assigned_names(loop.body) if name in frame.variables and name != counter]
        starts = {name: map_tensors(frame.variables[name], partial(running, name)) for name in names}
        return replace(frame, variables={**frame.variables, **starts}), starts

    def _is_read(self, start: Value, inner: Frame, starts: _Variables, roots: list[Expr]) -> bool:
        ends = [tensor for name in starts for tensor in tensors_of(inner.variables.get(name))]
        return not set(tensors_of(start)).isdisjoint(walk.leaves(*roots, *ends))

    def _left(
        self, loop: cst.CSTNode, frame: Frame, inner: Frame, starts: _Variables, roots: list[Expr]
    ) -> tuple[Carried, ...]:
        """What a loop carries, given the expressions in it. Its results replace the variables in `frame`."""
        carried: list[Carried] = []
        for name, start in starts.items():
            if isinstance(start, Clash):
                continue
            end = self.evaluate_name(name, inner)
            if isinstance(start, Pointer | Window) and not self._is_read(start, inner, starts, roots):
                # Only the name is used again, so it may point into another buffer.
                try:
                    require_alike(name, start, end)
                except TilexError as error:
                    frame.variables[name] = Clash(error, loop, None)
                    continue
            require_alike(name, start, end)
            first = len(carried)
            for var, init, after in zip(*map(tensors_of, (start, frame.variables[name], end)), strict=True):
                assert isinstance(var, Var)
                carried.append(Carried(var, init, after, build.var_like(var)))
                self.guesses.flows[var] = self.guesses.flows[carried[-1].result] = [init, after]
            frame.variables[name] = _with_tensors(start, [item.result for item in carried[first:]])
        return tuple(carried)
