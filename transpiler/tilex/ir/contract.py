"""A launch file's table, given meaning against a kernel's arguments. Lifters build their kernels through it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tilex.ir import build, walk
from tilex.ir.clauses import parse_buffer, parse_expression
from tilex.ir.errors import InputError, Loc, UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Model, Scalar, Space, Values
from tilex.ir.launch import Constant, Launch, suggestion
from tilex.ir.ops import Body, Compare, Expr, Load, Stmt, Symbol
from tilex.ir.poly import Poly
from tilex.ir.types import BOOL, INDEX, STORED_DTYPES, DType


def declared_dtype(launch: Launch, name: str) -> DType | None:
    """The type that the launch file gives a scalar."""
    text = launch.scalars.get(name)
    if text is not None and text not in STORED_DTYPES:
        raise InputError(f'{name} has the unknown type "{text}"', launch.loc, suggestion(text, STORED_DTYPES))
    return STORED_DTYPES[text] if text else None


class Contract:
    """`scalars` are the scalar arguments, struct fields flattened; `pointers`, host-sized scratch included."""

    def __init__(self, launch: Launch, scalars: Mapping[str, DType], pointers: Sequence[str]) -> None:
        self.launch = launch
        self._scalars = dict(scalars)
        self._bound: dict[Expr, Expr] = {}
        self._resolving: list[str] = []
        if launch.variants:
            raise UnsupportedError("launch-file variants", launch.loc, "give one value under constants")
        mentioned = [*launch.buffers, *launch.strides, *launch.contents, *launch.values, *launch.unique, *launch.sorted]
        groups = [name for group in (launch.absent, launch.workspace, *launch.aliases, *launch.same) for name in group]
        self._require_known([*mentioned, *groups], pointers, "buffer")
        self._require_known([*launch.bind, *launch.scalars], scalars, "scalar")
        for name, term in launch.bind.items():
            if (symbol := self._symbol(name)) in self._bound or not self._bind(symbol, self.parse(term)):
                raise InputError(f"{name} is bound to itself, through bind", launch.loc)
        self._requires = self._bind_equalities(self._clauses(launch.requires))

    def _require_known(self, names: Iterable[str], known: Iterable[str], kind: str) -> None:
        for name in names:
            if name not in known:
                raise InputError(f"the kernel has no {kind} argument {name}", self.launch.loc, suggestion(name, known))

    def _symbol(self, name: str) -> Symbol:
        return build.symbol(name, self._scalars.get(name, INDEX))

    def _resolve(self, name: str) -> Expr:
        if name in self.launch.constants and name not in self._scalars:
            if name in self._resolving:
                raise InputError(f"the constant {name} is defined by itself")
            self._resolving.append(name)
            value = self.parse(self.launch.constants[name])
            self._resolving.pop()
            return value
        if name not in self._scalars and not name.isidentifier():
            raise InputError(f"the kernel has no argument {name}", remedy=suggestion(name, self._scalars))
        return self._bound.get(self._symbol(name), self._symbol(name))

    def parse(self, term: Constant) -> Expr:
        """A launch expression, with constants and bound arguments replaced by their values."""
        return parse_expression(term, self._resolve, self.launch.loc)

    def _sizes(self, terms: Iterable[Constant]) -> tuple[Expr, ...]:
        sizes = tuple(self.parse(term) for term in terms)
        if any(size.dtype is not INDEX for size in sizes):
            raise InputError(f"{list(terms)} are not all integers", self.launch.loc)
        return sizes

    def _clauses(self, texts: Iterable[str]) -> list[Expr]:
        clauses = []
        for text in texts:
            clause = self.parse(text)
            if clause.dtype is not BOOL or clause == build.FALSE:
                problem = "is never true" if clause.dtype is BOOL else "is not a comparison"
                raise InputError(f'the clause "{text}" {problem}', self.launch.loc)
            clauses += build.conjuncts(clause)
        return clauses

    def _bind(self, symbol: Symbol, value: Expr) -> bool:
        if walk.depends_on(value, {symbol}):
            return False
        if value.dtype.is_float and not symbol.dtype.is_float:
            raise InputError(f"{symbol.key} is an integer, but is bound to a float", self.launch.loc)
        value = build.cast(value, symbol.dtype)
        number, dtype = build.int_of(value), self._scalars[symbol.key]
        if number is not None and dtype.is_int and dtype.wrap(number) != number:
            raise InputError(f"{symbol.key} is bound to {number}, which no {dtype} can be", self.launch.loc)
        self._bound = {key: walk.substitute(old, {symbol: value}) for key, old in self._bound.items()}
        self._bound[symbol] = value
        return True

    def _bind_equalities(self, clauses: list[Expr]) -> list[Expr]:
        """Solve each equality for an argument, leaving alone if it can those that are a buffer's extent."""
        extents = {
            e for text in self.launch.buffers.values() for e in parse_buffer(text, self._resolve, self.launch.loc)[1]
        }
        kept: list[Expr] = []
        for written in clauses:
            clause = walk.substitute(written, self._bound)
            is_equality = isinstance(clause, Compare) and clause.op == "eq"
            kept.append(self._solved(clause, extents) if isinstance(clause, Compare) and is_equality else clause)
        kept = [walk.substitute(clause, self._bound) for clause in kept]
        if build.FALSE in kept:
            raise InputError("the clauses contradict each other", self.launch.loc)
        return build.conjuncts(build.all_of(kept))

    def _solved(self, equality: Compare, extents: set[Expr]) -> Expr:
        """Bind one argument of an equality, and give what is left to require."""
        arguments = [symbol for symbol in walk.symbols([equality]) if symbol.key in self._scalars]
        if equality.left.dtype is not INDEX:
            for side, other in (equality.operands, equality.operands[::-1]):
                side = side.operands[0] if side.operands and side.operands[0].dtype is BOOL else side
                if isinstance(side, Symbol) and side in arguments and self._bind(side, other):
                    return build.TRUE
            return equality
        facts = Facts()
        difference = facts.poly(equality.left) - facts.poly(equality.right)
        options: list[tuple[Symbol, int, Poly]] = [
            (symbol, *linear) for symbol in arguments if (linear := difference.linear_in(symbol))
        ]
        for symbol, c, rest in sorted(options, key=lambda option: (option[0] in extents, abs(option[1]))):
            value = facts.expr(rest * (-1 if c > 0 else 1))
            if self._bind(symbol, build.floordiv(value, abs(c))):
                return facts.simplify(build.eq(build.mod(value, abs(c)), 0))
        return build.const(not difference, BOOL) if difference.constant is not None else equality

    def value(self, name: str) -> Expr:
        """A scalar argument, in its own dtype: a constant where the launch file fixes it."""
        symbol = self._symbol(name)
        return build.cast(self._bound.get(symbol, symbol), self._scalars[name])

    def threads(self) -> tuple[int, ...] | None:
        if self.launch.threads is None:
            return None
        counts = [build.int_of(size) for size in self._sizes(self.launch.threads)]
        if None in counts:
            raise UnsupportedError("a thread count that depends on sizes", self.launch.loc, "give one number")
        if any(count is not None and count < 1 for count in counts):
            raise InputError("a block needs at least one thread on each axis", self.launch.loc)
        return tuple(count for count in counts if count)

    def target_of(self, name: str) -> str:
        """The argument whose memory `name` is: the first of its `same` group with a declared type, else itself."""
        for group in self.launch.same:
            if name in group:
                return next((other for other in group[::-1] if other in self.launch.buffers), group[-1])
        return name

    def buffer_dtype(self, name: str) -> DType | None:
        text = self.launch.buffers.get(self.target_of(name))
        return parse_buffer(text, self._resolve, self.launch.loc)[0] if text else None

    def buffer(self, name: str, dtype: DType, space: Space = Space.GLOBAL, loc: Loc | None = None) -> Buffer:
        """A pointer argument with its launch facts. `dtype` serves where the launch file gives none."""
        launch, target = self.launch, self.target_of(name)
        shape = None
        if target in launch.buffers:
            dtype, shape = parse_buffer(launch.buffers[target], self._resolve, launch.loc)
        if any(size.key == name for size in walk.symbols(shape or ())):
            raise InputError(f"{name} is both a buffer and one of its sizes", launch.loc, "take it out of buffers")
        strides = self._sizes(launch.strides[target]) if target in launch.strides else None
        if strides is not None and len(strides) != len(shape or ()):
            raise InputError(f"{target} needs a shape under buffers, and one stride for each axis", launch.loc)
        if any(build.int_of(extent) is not None and not Facts().proves(build.ge(extent, 1)) for extent in shape or ()):
            raise InputError(f"{target} has an extent below 1", launch.loc)
        contents = self._sizes(launch.contents[name]) if name in launch.contents else None
        return Buffer(
            name,
            dtype,
            (build.const(len(contents)),) if contents and shape is None else shape,
            space,
            strides,
            values=self._values(name),
            unique=name in launch.unique,
            sorted=name in launch.sorted,
            contents=contents,
            absent=name in launch.absent,
            same_as=target if target != name else None,
            loc=loc,
        )

    def _values(self, name: str) -> Values | None:
        entry = self.launch.values.get(name)
        if entry is None:
            return None
        span, *skips = [entry] if isinstance(entry, str) else entry
        if not isinstance(span, str) or span.count("..") != 1 or not all(isinstance(skip, int) for skip in skips):
            remedy = 'write "0..vocab", or ["0..vocab", -100] with a skip value'
            raise InputError(f"the values of {name} have the wrong form", self.launch.loc, remedy)
        low, high = self._sizes(span.split(".."))
        return Values(low, high, tuple(int(skip) for skip in skips))

    def kernel(
        self,
        name: str,
        params: Sequence[Buffer | str],
        body: Body,
        model: Model,
        loc: Loc,
        *,
        threads: tuple[int, ...] = (),
        locals: Sequence[Buffer] = (),
        inferred: Sequence[str] = (),
    ) -> Kernel:
        """The finished kernel. `params` are in the source's order: a buffer, or a scalar's name."""
        launch = self.launch
        kernel = Kernel(
            name,
            tuple(
                item
                if isinstance(item, Buffer)
                else Scalar(item, self._scalars[item], self._bound.get(self._symbol(item)))
                for item in params
            ),
            body,
            self._sizes(launch.grid) if launch.grid else None,
            model,
            threads,
            tuple(locals),
            requires=tuple(self._requires),
            assumes=tuple(self._clauses(launch.assumes)),
            caps=tuple(self._clauses(launch.caps)),
            inferred=tuple(inferred),
            aliases=tuple((a, b) for group in launch.aliases for k, a in enumerate(group) for b in group[k + 1 :]),
            example=tuple(launch.example.items()),
            origin=Path(loc.file).name,
            loc=loc,
        )
        return with_known_contents(kernel)


def with_known_contents(kernel: Kernel) -> Kernel:
    """Replace loads from a buffer that holds sizes by those sizes."""
    written = walk.written_buffers(kernel.body)
    known = walk.Rewriter()

    def fold(stmt: Stmt) -> list[Stmt]:
        if isinstance(stmt, Load) and stmt.access.buffer not in written and len(stmt.access.index) == 1:
            buffer = kernel.buffers[stmt.access.buffer]
            position = Facts().poly(stmt.access.index[0]).constant
            if buffer.contents and position in range(len(buffer.contents)) and stmt.access.dtype is buffer.dtype:
                size = build.cast(buffer.contents[position or 0], buffer.dtype)
                # An idle thread never uses what it would have read.
                if kernel.model is not Model.THREADS or stmt.fill != build.undef(buffer.dtype):
                    size = known(build.select(known(stmt.access.mask), size, known(stmt.fill)))
                known.done[stmt.result] = build.broadcast(size, stmt.result.shape)
                return []
        return [stmt]

    if not any(buffer.contents for buffer in kernel.buffers.values()):
        return kernel
    body = walk.map_statements(kernel.body, fold)
    return replace(kernel, body=walk.map_expressions(body, known))
