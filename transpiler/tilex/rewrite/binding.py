"""A kernel's body put on another kernel's arguments, as the launch file's `takes` says."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.clauses import buffer_terms
from tilex.ir.contract import Contract
from tilex.ir.errors import InputError
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.launch import Constant, Launch, suggestion
from tilex.ir.ops import Access, BlockIndex, Expr, Stmt, Symbol
from tilex.ir.spelling import format_expression
from tilex.ir.types import INDEX
from tilex.safety.prover import Prover

_AXES = "xyz"


@dataclass(frozen=True)
class _Part:
    """A buffer of the host's, after indices on its leading axes."""

    buffer: Buffer
    indices: tuple[Expr, ...]

    @property
    def extents(self) -> tuple[Expr, ...]:
        return self.buffer.extents[len(self.indices) :]

    @property
    def strides(self) -> tuple[Expr, ...]:
        return self.buffer.element_strides[len(self.indices) :]


def _with_own_scratch(form: Kernel, others: Iterable[str]) -> Kernel:
    """With all its on-chip buffers among its locals, and clear of the `others` names."""
    others = set(others)
    private, names = [b for b in form.buffers.values() if b.space is not Space.GLOBAL], dict[str, str]()
    for buffer in private:
        name = buffer.name
        while name in others or name in names.values() or (name != buffer.name and name in form.buffers):
            name += "_"
        names[buffer.name] = name

    def renamed(op: Stmt) -> list[Stmt]:
        if isinstance(op, walk.MemoryOp) and op.access.buffer in names:
            return [replace(op, access=replace(op.access, buffer=names[op.access.buffer]))]
        return [op]

    return replace(
        form,
        params=tuple(item for item in form.params if item.name not in names),
        locals=tuple(replace(buffer, name=names[buffer.name]) for buffer in private),
        body=walk.map_statements(form.body, renamed),
    )


def with_arguments_of(form: Kernel, host: Kernel) -> Kernel:
    """A form of the host's own kernel, with the host-sized scratch that raising dropped, unused."""
    form = _with_own_scratch(form, (item.name for item in host.params))
    own = {item.name: item for item in form.params}
    return replace(form, params=tuple(own.get(item.name, item) for item in host.params))


class Binding:
    """`host` has the arguments and launch facts to keep, and `table` is what they came from.

    Raises unless those facts imply all that `body` relies on. Only limits on sizes may be added.
    """

    def __init__(self, body: Kernel, host: Kernel, table: Launch, own: Launch) -> None:
        self._body, self._host, self._loc = body, host, own.loc or body.loc
        scalars = {name: scalar.dtype for name, scalar in host.scalars.items()}
        self._contract = Contract(table, scalars, [item.name for item in host.params if isinstance(item, Buffer)])
        self._known = {*host.scalars, *(size.key for size in walk.host_sizes(host))}
        self._prover = Prover(host)
        names = [*(item.name for item in body.params), *(size.key for size in walk.host_sizes(body))]
        for key in own.takes.keys() - set(names):
            raise InputError(f"takes names {key}, which {body.name} does not have", self._loc, suggestion(key, names))
        buffers = [buffer for buffer in walk.used_buffers(body) if not buffer.absent]
        self._parts = {buffer.name: self._part(buffer, own.takes.get(buffer.name, buffer.name)) for buffer in buffers}
        self._values = self._sizes(own.takes)
        for buffer in buffers:
            self._require_layout(buffer)
            self._require_contents(buffer)
        self._require_apart()
        for clause in (*body.requires, *body.assumes):
            if self._values.keys() & set(walk.symbols([clause])):
                self._require(clause, format_expression(clause))
        leaves = walk.leaves(*(index for part in self._parts.values() for index in part.indices))
        #: The axes of the host's grid that pick parts of its buffers. The body is launched once for each position.
        self.pinned = {leaf.axis for leaf in leaves if isinstance(leaf, BlockIndex)}

    def _parsed(self, key: str, term: Constant) -> Expr:
        value = self._contract.parse(
            re.sub(r"\bblock\.(?=[xyz]\b)", "tx_block_", term) if isinstance(term, str) else term
        )
        axes = range(len(self._host.blocks))
        blocks: dict[Expr, Expr] = {build.symbol(f"tx_block_{_AXES[k]}"): build.block_index(k) for k in axes}
        value = walk.substitute(value, blocks)
        for name in {size.key for size in walk.symbols([value])} - self._known:
            message = f"{key} takes {name.replace('tx_block_', 'block.')}, which {self._host.name} does not have"
            raise InputError(message, self._loc, suggestion(name, self._known))
        return value

    def _part(self, buffer: Buffer, term: Constant) -> _Part:
        host = self._host
        found = re.fullmatch(r"\s*(\w+)\s*(\[.*\])?\s*", str(term), re.DOTALL)
        others = {name: item for name, item in host.buffers.items() if item.space is Space.GLOBAL and not item.absent}
        if not found or found[1] not in others:
            message = f"{buffer.name} takes {term}, which is no buffer of {host.name}"
            raise InputError(message, self._loc, f"name one under takes: {', '.join(others)}")
        whole = others[others[found[1]].same_as or found[1]]
        if whole.shape is None:
            raise InputError(f"the launch file of {host.name} gives {whole.name} no shape", self._loc)
        indices = tuple(self._parsed(buffer.name, text) for text in (buffer_terms(f"_{found[2]}") if found[2] else ()))
        if len(indices) >= len(whole.extents) or any(index.dtype is not INDEX for index in indices):
            raise InputError(f"{term} must have integer indices, and leave at least one axis", self._loc)
        if whole.dtype is not buffer.dtype:
            raise InputError(f"{buffer.name} holds {buffer.dtype}, but {whole.name} holds {whole.dtype}", self._loc)
        return _Part(whole, indices)

    def _sizes(self, takes: Mapping[str, Constant]) -> dict[Symbol, Expr]:
        """What `takes` gives, else what the shapes imply, else the host's value of the same name."""
        body, plain = self._body, Facts()
        own = walk.symbols([*walk.launch_expressions(body), *walk.all_inputs(body.body)])
        values = {size: self._parsed(size.key, takes[size.key]) for size in own if size.key in takes}
        for name, part in self._parts.items():
            buffer = body.buffers[name]
            pairs = zip((*buffer.extents, *buffer.element_strides), (*part.extents, *part.strides), strict=False)
            for size, value in pairs if len(buffer.extents) == len(part.extents) else ():
                match (poly := plain.poly(size)).atoms:
                    case [Symbol() as symbol] if symbol not in values and (linear := poly.linear_in(symbol)):
                        share = build.floordiv(build.sub(value, poly.offset), max(linear[0], 1))
                        values[symbol] = self._prover.facts.simplify(share)
        shapes = [size for name in self._parts for size in body.buffers[name].extents]
        needed = {*values, *walk.symbols([*body.blocks, *shapes, *walk.all_inputs(body.body)])}
        for clause in (*body.requires, *body.assumes) * len(own):
            needed |= set(sizes) if needed.intersection(sizes := walk.symbols([clause])) else set()
        for size in own:
            if size not in values and size.key in self._known:
                values[size] = self._parsed(size.key, size.key)
            elif size not in values and size in needed:
                remedy = f'give it a value, as in takes = {{ {size.key} = "args.{size.key}" }}'
                raise InputError(f"nothing of {self._host.name} stands for {size.key}", self._loc, remedy)
        for size, value in values.items():
            if value.dtype.is_float and not size.dtype.is_float:
                raise InputError(f"{size.key} is an integer, but takes a float", self._loc)
            if any(isinstance(leaf, BlockIndex) for leaf in walk.leaves(value)):
                raise InputError(f"{size.key} takes a block's position, which only a buffer's indices may", self._loc)
        return {size: build.cast(value, size.dtype) for size, value in values.items()}

    def _mapped(self, expr: Expr) -> Expr:
        return walk.substitute(expr, dict[Expr, Expr](self._values.items()))

    def _holds(self, goal: Expr) -> bool:
        return self._prover.facts.proves(goal) or self._prover.doubt((), goal) is None

    def _require(self, clause: Expr, what: str, other: Expr | None = None) -> None:
        """That a clause of the body's holds, or that a size of its own equals the host's `other`."""
        goal = self._mapped(clause) if other is None else build.eq(self._mapped(clause), other)
        if not self._holds(goal):
            message = f"{self._body.name} needs {what}, which the launches of {self._host.name} do not promise"
            raise InputError(message, self._loc, f"if they do, add {format_expression(goal)} to that kernel's requires")

    def _require_layout(self, buffer: Buffer) -> None:
        """Accesses with an index for each axis suit any strides. Others need the body's own."""
        part, name = self._parts[buffer.name], buffer.name
        if len(buffer.extents) != len(part.extents):
            if buffer.strides:
                raise InputError(f"{name} has {len(buffer.extents)} axes, but takes {len(part.extents)}", self._loc)
            self._require(buffer.span, f"{name} to have as many elements", build.product(part.extents))
            for axis, stride in enumerate(part.strides):
                self._require_host(stride, build.product(part.extents[axis + 1 :]), f"{name} to be dense")
            return
        for axis, (own, other) in enumerate(zip(buffer.extents, part.extents, strict=True)):
            self._require(own, f"axis {axis} of {name} to be {format_expression(own)} long", other)
        if any(op.access.flat for op in walk.memory_ops(self._body.body) if op.access.buffer == name):
            for axis, (own, other) in enumerate(zip(buffer.element_strides, part.strides, strict=True)):
                self._require(own, f"the stride {format_expression(own)} on axis {axis} of {name}", other)

    def _require_host(self, first: Expr, second: Expr, what: str) -> None:
        if not self._holds(build.eq(first, second)):
            message = f"{self._body.name} needs {what}, which the launches of {self._host.name} do not promise"
            raise InputError(message, self._loc)

    def _require_contents(self, buffer: Buffer) -> None:
        other = self._parts[buffer.name].buffer
        holds = other.unique >= buffer.unique and other.sorted >= buffer.sorted
        if buffer.contents:
            pairs = zip(buffer.contents, other.contents or (), strict=False)
            holds &= len(buffer.contents) == len(other.contents or ())
            holds &= all(self._holds(build.eq(self._mapped(own), given)) for own, given in pairs)
        if (own := buffer.values) and (given := other.values):
            inside = build.and_(
                build.le(self._mapped(own.low), given.low), build.le(given.high, self._mapped(own.high))
            )
            holds &= set(given.skips) <= set(own.skips) and self._holds(inside)
        if not holds or (buffer.values and not other.values):
            message = f"{self._body.name} relies on facts about the contents of {buffer.name} that {other.name} lacks"
            raise InputError(message, self._loc, f"state them in the launch file of {self._host.name}")

    def _require_apart(self) -> None:
        for name in walk.written_buffers(self._body.body) & self._parts.keys():
            for key, other in self._parts.items():
                part = self._parts[name]
                may_meet = key != name and self._host.may_overlap(part.buffer.name, other.buffer.name)
                if may_meet and not (self._body.may_overlap(name, key) and part.indices == other.indices):
                    message = f"{name} and {key} may be the same memory in a launch of {self._host.name}"
                    raise InputError(message, self._loc, f"list them under the aliases of {self._body.name}")

    def bound(self, form: Kernel) -> tuple[Kernel, dict[Expr, Expr]]:
        """A form of the body with its own grid, and the stand-ins that it has for the host's block indices."""
        host = self._host
        stand_ins: dict[Expr, Expr] = {build.block_index(axis): build.var(INDEX) for axis in self.pinned}
        values = walk.Rewriter(replacements=dict[Expr, Expr](self._values.items()))
        form = _with_own_scratch(form, {*host.buffers, *self._known})

        def moved(access: Access) -> Access:
            if form.buffers[access.buffer].space is not Space.GLOBAL:
                return access
            part, own = self._parts[access.buffer], form.buffers[access.buffer]
            leading = [walk.substitute(index, stand_ins) for index in part.indices]
            if not access.flat and len(own.extents) == len(part.extents):
                return replace(access, buffer=part.buffer.name, index=(*leading, *access.index))
            strides = (build.ONE,) if access.flat else map(values, own.element_strides)
            terms = [*zip(leading, part.buffer.element_strides, strict=False), *zip(access.index, strides, strict=True)]
            offset = build.total(build.mul(index, stride) for index, stride in terms)
            return replace(access, buffer=part.buffer.name, index=(offset,), flat=True)

        def rebound(stmt: Stmt) -> list[Stmt]:
            stmt = walk.map_inputs(stmt, values)
            return [replace(stmt, access=moved(stmt.access)) if isinstance(stmt, walk.MemoryOp) else stmt]

        scratch = [replace(b, shape=b.shape and tuple(map(values, b.shape))) for b in form.locals]
        kernel = replace(
            host,
            body=walk.map_statements(form.body, rebound),
            grid=tuple(map(values, form.blocks)),
            locals=tuple(scratch),
            caps=tuple(dict.fromkeys([*host.caps, *self._limits(form)])),
            inferred=tuple(dict.fromkeys(host.inferred + form.inferred)),
            stages=form.stages,
            origin=form.origin,
        )
        return kernel, {var: index for index, var in stand_ins.items()}

    def _limits(self, form: Kernel) -> list[Expr]:
        """The body's caps, and the ends of its arguments' types."""
        limits = [cap for cap in form.caps if self._values.keys() >= set(walk.symbols([cap]))]
        for size in self._values:
            if (scalar := form.scalars.get(size.key)) and scalar.dtype.is_int:
                low, high = scalar.dtype.limits
                limits += [build.ge(size, low), build.le(size, high)]
        return [limit for limit in map(self._mapped, limits) if not self._prover.facts.proves(limit)]
