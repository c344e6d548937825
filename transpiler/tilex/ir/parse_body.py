"""Reads a `.tile` kernel's statements. Python's mutable names become carried values and merges."""

import ast
from dataclasses import replace
from typing import Literal

from tilex.ir import build, ops, walk
from tilex.ir.clauses import dotted_name
from tilex.ir.errors import InputError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.launch import suggestion
from tilex.ir.ops import Access, Body, Carried, Expr, For, Merge, Stmt, Var
from tilex.ir.parse_expression import OPERATORS, ExpressionReader, Keywords, Value, is_none, matched, operate, typed
from tilex.ir.parse_header import HeaderReader
from tilex.ir.spelling import tile_type, unescaped
from tilex.ir.types import BOOL, DType

_CLAIM_KINDS = ("align", "bounds", "overflow", "type", "divergence", "uninit", "sync", "capacity", "race")


class BodyReader(ExpressionReader):
    def __init__(self, kernel: Kernel, header: HeaderReader) -> None:
        super().__init__(header.file)
        self.kernel, self.header = kernel, header
        self.buffers = dict(kernel.buffers)
        self.facts = Facts(kernel)
        self.variables: dict[str, Value] = {}
        self.out: list[Stmt] = []

    def read_body(self, nodes: list[ast.stmt]) -> Kernel:
        body = self.block(nodes)
        locals_ = tuple(buffer for name, buffer in self.buffers.items() if name not in self.kernel.buffers)
        return replace(self.kernel, body=body, locals=locals_)

    def name(self, name: str) -> Value:
        value = self.variables.get(name, self.header.argument(name))
        if value is not None:
            return value
        if name in self.buffers:
            raise InputError(f"{name} is a buffer, not a value", remedy=f"index it, as in {name}[i:i + 64]")
        known = [*self.variables, *self.header.scalars, *self.header.constants, *sorted(self.header.sizes)]
        raise InputError(f"{name} is not defined here", remedy=suggestion(name, known))

    def block(self, nodes: list[ast.stmt]) -> Body:
        outer, self.out = self.out, []
        for node in nodes:
            with self.at(node):
                self.statement(node)
        body, self.out = tuple(self.out), outer
        return body

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Pass() | ast.Expr(ast.Constant()):
                pass
            case ast.Assign(
                [ast.Name(name)], ast.Call(ast.Name("scratch" | "private" | "table"), [kind, *data], []) as call
            ):
                self.local_buffer(unescaped(name), kind, data, call)
            case ast.Assign([ast.Name(name)], value):
                self.assign(unescaped(name), self.value(value))
            case ast.Assign([ast.Subscript() as place], value):
                self.store(place, self.value(value), {})
            case ast.AugAssign(ast.Name(name) as target, op, value) if type(op) in OPERATORS:
                self.assign(unescaped(name), operate(OPERATORS[type(op)], self.value(target), self.value(value)))
            case ast.AugAssign(ast.Subscript() as place, op, value) if type(op) in OPERATORS:
                self.store(place, operate(OPERATORS[type(op)], self.value(place), self.value(value)), {})
            case ast.Expr(ast.Call(ast.Name(function)) as call):
                self.call_statement(function, call)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), [_, *more] as limits, []), _, []) if len(more) < 3:
                self.counted_loop(node, unescaped(name), [self.index(limit) for limit in limits])
            case ast.While(_, _, []):
                self.while_loop(node)
            case ast.If():
                self.branch(node)
            case _:
                raise InputError(f"{type(node).__name__} statements of this form are not part of .tile text")

    def assign(self, name: str, value: Value) -> None:
        if name in self.buffers:
            raise InputError(f"{name} is a buffer", remedy=f"store to it, as in {name}[i] = ...")
        if isinstance(value, Expr) and self.out and value in walk.results(self.out[-1]) and not value.name:
            last = self.out[-1]
            if isinstance(last, ops.Load | ops.Atomic):
                self.out[-1] = replace(last, result=build.named(last.result, name))
        self.variables[name] = build.named(value, name) if isinstance(value, Expr) else value

    def local_buffer(self, name: str, kind: ast.expr, data: list[ast.expr], call: ast.Call) -> None:
        is_table = ast.unparse(call.func) == "table"
        if name in self.buffers or name in self.variables or self.header.argument(name) is not None:
            raise InputError(f"{name} is defined twice")
        buffer = self.header.buffer(name, kind, Space.CONSTANT if is_table else Space.SCRATCH)
        numbers = [
            build.const(self.header.number(item), buffer.dtype).value for part in data for item in self.items(part)
        ]
        if buffer.shape is None or len(numbers) != (build.int_of(buffer.span) if is_table else 0):
            raise InputError("write scratch(f32[64]), or table(f32[2], [1.0, 2.0]) with one number an element")
        self.buffers[name] = replace(buffer, data=tuple(numbers), private=ast.unparse(call.func) == "private")

    def call_statement(self, function: str, call: ast.Call) -> None:
        loc = self.loc(call)
        match function, call.args:
            case "store", [place, value]:
                self.store(place, self.value(value), self.keywords(call, "mask", "shape", "pipe"))
            case "barrier", []:
                options = self.keywords(call, "mask", "gone", "scope", "fences_scratch", "fences_global")
                mask = self.expr(options["mask"]) if "mask" in options else build.TRUE
                gone = self.expr(options["gone"]) if "gone" in options else build.FALSE
                simd = "scope" in options and self.text(options["scope"]) == "simd"
                scope: Literal["block", "simd"] = "simd" if simd else "block"
                fences = [
                    k not in options or bool(self.integer_or_flag(options[k]))
                    for k in ("fences_scratch", "fences_global")
                ]
                self.out.append(ops.Barrier(mask, gone, scope, fences[0], fences[1], loc=loc))
            case "claim", [condition, kind, message, *rest] if self.text(kind) in _CLAIM_KINDS:
                severity: Literal["error", "warning"] = (
                    "warning" if rest and self.text(rest[0]) == "warning" else "error"
                )
                self.out.append(ops.Claim(self.expr(condition), self.text(kind), self.text(message), severity, loc=loc))
            case _ if function.startswith("atomic_") or function == "sync":
                self.value(call)
            case _:
                raise InputError(f"this call of {function} does nothing, or has the wrong arguments")

    def call(self, function: str, node: ast.Call) -> Value:
        op = function.removeprefix("atomic_")
        match node.args:
            case [place] if function == "load":
                return self.load(place, self.keywords(node, "mask", "fill", "shape", "pipe"))
            case [kind, source, target, operand, *queue] if function == "sync" and len(queue) in (0, 2):
                loc, words = self.loc(node), [self.text(word) for word in (kind, source, target)]
                name, depth = (self.header.key(queue[0], self.buffers), self.integer(queue[1])) if queue else ("", 0)
                row = build.var(DType.INDEX, loc=loc) if words[0] in ("alloc", "dequeue") else None
                self.out.append(ops.Sync(words[0], words[1], words[2], self.index(operand), name, depth, row, loc=loc))
                return row or build.ZERO
            case [place, operand] if op != function and op in ops.ATOMIC:
                options = self.keywords(node, "mask", "shape", "pipe", *["expected"] * (op == "exchange"))
                access, value = self.written(place, self.value(operand), options)
                expected = self.stored_value(self.value(options["expected"]), access) if "expected" in options else None
                result = build.var(access.dtype, access.shape, loc=self.loc(node))
                self.out.append(ops.Atomic(op, result, access, value, expected=expected, loc=self.loc(node)))
                return result
        return super().call(function, node)

    def subscript(self, node: ast.Subscript) -> Value:
        if self.buffer_of(node):
            return self.load(node, {})
        field = self.header.argument(unescaped(dotted_name(node) or ""))
        return super().subscript(node) if field is None else field

    def buffer_of(self, node: ast.expr) -> tuple[Buffer, DType | None] | None:
        """The buffer that a subscript indexes, with the dtype of the access if it is flat."""
        base = node.value if isinstance(node, ast.Subscript) else None
        kind = base.args[0] if isinstance(base, ast.Call) and len(base.args) == 1 else None
        name = unescaped(dotted_name(base.func if isinstance(base, ast.Call) else base) or "") if base else ""
        if name in self.buffers and not isinstance(base, ast.Call):
            return self.buffers[name], None
        buffer = self.buffers.get(name.removesuffix(".flat")) if name.endswith(".flat") else None
        return (buffer, self.header.stored(kind) if kind else buffer.dtype) if buffer else None

    def access(self, node: ast.expr, options: Keywords) -> Access:
        found = self.buffer_of(node)
        if found is None or not isinstance(node, ast.Subscript):
            raise InputError("elements of a buffer are needed here, as in x[i:i + 64]", self.loc(node))
        buffer, flat_dtype = found
        parts = self.items(node.slice)
        extents = [None] if flat_dtype else list(buffer.shape or ())
        if sum(not is_none(part) for part in parts) != len(extents):
            raise InputError(f"{buffer.name} takes {len(extents)} indices here", self.loc(node))
        rank = sum(is_none(part) or isinstance(part, ast.Slice) for part in parts)
        indices, masks, shape = [], [], list[int]()
        for part in parts:
            if is_none(part):
                shape.append(1)
                continue
            extent = extents.pop(0)
            if not isinstance(part, ast.Slice):
                indices.append(self.index(part))
                continue
            start, length = self.slice(part, extent)
            indices.append(index := build.add(start, build.iota(length, len(shape), rank)))
            masks += [self.facts.simplify(test) for test in (build.ge(index, 0), build.lt(index, extent or 0))]
            shape.append(length)
        masks += [self.expr(options["mask"], BOOL)] if "mask" in options else []
        wanted = self.integers(options["shape"]) if "shape" in options else tuple(shape)
        dtype = flat_dtype or buffer.dtype
        access = build.access(buffer.name, dtype, indices, build.all_of(masks), flat=bool(flat_dtype), shape=wanted)
        if "pipe" not in options:
            return access
        pipe = self.items(options["pipe"])
        if len(pipe) != 2:
            raise InputError('write the pipe and the instruction\'s number, as in pipe=("V", 3)')
        return replace(access, pipe=self.text(pipe[0]), instruction=self.integer(pipe[1]))

    def slice(self, node: ast.Slice, extent: Expr | None) -> tuple[Expr, int]:
        if extent is None or node.step is not None:
            raise InputError("a slice has no step, and no place in a flat access", remedy="index with arange(...)")
        start = self.index(node.lower) if node.lower else build.ZERO
        stop = self.index(node.upper) if node.upper else extent
        length = None if start.shape or stop.shape else self.facts.poly(build.sub(stop, start)).constant
        if length is None or length < 1:
            raise InputError("a slice's length must be a positive constant", remedy="write start:start + BLOCK")
        return start, length

    def load(self, node: ast.expr, options: Keywords) -> Var:
        access = self.access(node, options)
        given = options.get("fill", ast.copy_location(ast.Constant(0), node))
        fill = build.undef(access.dtype) if is_none(given) else self.stored_value(self.value(given), access)
        result = build.var(access.dtype, access.shape, loc=self.loc(node))
        self.out.append(ops.Load(result, access, fill, loc=self.loc(node)))
        return result

    def stored_value(self, value: Value, access: Access) -> Expr:
        """A float rounds to the buffer's float type, and an index becomes its integer type."""
        expr = typed(value, access.dtype)
        if (expr.dtype.is_float and access.dtype.is_float) or (expr.dtype is DType.INDEX and access.dtype.is_int):
            expr = build.cast(expr, access.dtype)
        return build.spread(expr, access.shape)

    def written(self, node: ast.expr, value: Value, options: Keywords) -> tuple[Access, Expr]:
        access = self.access(node, options)
        if self.buffers[access.buffer].space is Space.GLOBAL and access.buffer not in self.header.outputs:
            raise InputError(f"{access.buffer} is an input", remedy="declare it as Out[...] to write to it")
        return access, self.stored_value(value, access)

    def store(self, node: ast.expr, value: Value, options: Keywords) -> None:
        access, stored = self.written(node, value, options)
        self.out.append(ops.Store(access, stored, loc=self.loc(node)))

    def enter_loop(self, node: ast.For | ast.While) -> dict[str, tuple[Var, Expr]]:
        """Give each name that the loop sets, and that has a value already, a variable to be carried in."""
        names = [inner for stmt in node.body for inner in ast.walk(stmt) if isinstance(inner, ast.Name)]
        assigned = {unescaped(name.id) for name in names if isinstance(name.ctx, ast.Store)}
        counters = {ast.unparse(inner.target) for inner in ast.walk(node) if isinstance(inner, ast.For)}
        if arguments := sorted(n for n in assigned - self.variables.keys() if self.header.argument(n) is not None):
            raise InputError(
                f"{arguments[0]} is an argument or size, which a loop cannot change", remedy="copy it first"
            )
        if reused := sorted(counters & self.variables.keys()):
            raise InputError(f"{reused[0]} has a value already, so cannot count a loop", remedy="use another name")
        inits = {name: typed(value) for name, value in self.variables.items() if name in assigned}
        carried = {
            name: (build.var(init.dtype, init.shape, name, self.loc(node)), init) for name, init in inits.items()
        }
        self.variables = self.variables | {name: var for name, (var, _) in carried.items()}
        return carried

    def leave_loop(self, before: dict[str, Value], started: dict[str, tuple[Var, Expr]]) -> tuple[Carried, ...]:
        carried = []
        for name, (var, init) in started.items():
            value = typed(self.variables[name], var.dtype)
            if value.dtype is not var.dtype or build.common_shape(value.shape, var.shape) != var.shape:
                kinds = [tile_type(item.dtype, item.shape) for item in (var, value)]
                raise InputError(
                    f"{name} enters the loop as {kinds[0]} and leaves it as {kinds[1]}",
                    remedy=f"start it as {kinds[1]}",
                )
            carried.append(Carried(var, init, build.broadcast(value, var.shape), build.var_like(var)))
        self.variables = before | {name: item.result for name, item in zip(started, carried, strict=True)}
        return tuple(carried)

    def counted_loop(self, node: ast.For, name: str, limits: list[Expr]) -> None:
        start, stop, step = [build.ZERO, *limits, build.ONE] if len(limits) == 1 else [*limits, build.ONE][:3]
        if start.shape or stop.shape or step.shape:
            raise InputError("a loop's range is made of scalars")
        before = self.variables
        started = self.enter_loop(node)
        loop = For(build.var(DType.INDEX, (), name, self.loc(node)), start, stop, step, (), loc=self.loc(node))
        self.facts.learn((loop,))
        self.assign(name, loop.counter)
        body = self.block(node.body)
        self.out.append(replace(loop, body=body, carried=self.leave_loop(before, started)))

    def while_loop(self, node: ast.While) -> None:
        before, count = self.variables, len(self.out)
        started = self.enter_loop(node)
        condition = self.expr(node.test)
        if len(self.out) != count:
            raise InputError("a loop's condition cannot read memory", remedy="load into a name before and in the loop")
        body = self.block(node.body)
        self.out.append(ops.While(condition, body, self.leave_loop(before, started), loc=self.loc(node)))

    def branch(self, node: ast.If) -> None:
        condition, before = self.expr(node.test), self.variables
        if condition.shape:
            raise InputError(
                "the whole block takes a branch, so its condition is a scalar", remedy="use where(...) or mask="
            )
        bodies, ends = [], []
        for nodes in (node.body, node.orelse):
            self.variables = dict(before)
            bodies.append(self.block(nodes))
            ends.append(self.variables)
        self.variables, merges = dict(before), []
        for name in ends[0] | ends[1]:
            first, second = (end.get(name, self.header.argument(name)) for end in ends)
            if first is not None and second is not None and (first is not second or name not in before):
                a, b = matched(first, second)
                result = build.var(a.dtype, build.common_shape(a.shape, b.shape), name, self.loc(node))
                merges.append(Merge(result, build.broadcast(a, result.shape), build.broadcast(b, result.shape)))
                self.variables[name] = result
        self.out.append(ops.If(condition, bodies[0], bodies[1], tuple(merges), loc=self.loc(node)))
