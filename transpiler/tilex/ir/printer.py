"""Writes kernels as `.tile` text, which docs/tile.md describes."""

import itertools
import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from tilex.ir import build, ops, views, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Model, Scalar, Space
from tilex.ir.ops import Access, Atomic, Barrier, Binary, Body, Claim, Expr, For, If, Load, Stmt, Store, Undef, While
from tilex.ir.origins import mark
from tilex.ir.schedule import Assign, Define, Named, Namer, inline_nodes, schedule, step_inputs
from tilex.ir.spelling import WORDS, Speller, escaped, format_expression, literal

__all__ = ["FORMAT_VERSION", "format_expression", "format_kernels", "joined_texts"]

FORMAT_VERSION = 1
_WIDTH = 110
_UPDATES = {"add": "+=", "sub": "-=", "mul": "*="}
#: Locals avoid these for the reader's sake; the parser would tell them apart.
_FUNCTIONS = ("sum", "max", "min", "exp", "block", "range", "load", "store", "dot", "where", "any", "all", "abs")


def format_kernels(kernels: Iterable[Kernel]) -> str:
    return joined_texts("\n".join(_kernel_lines(kernel)) + "\n" for kernel in kernels)


def joined_texts(texts: Iterable[str]) -> str:
    """Several kernels' texts as one."""
    header = f"# tilex {FORMAT_VERSION}\n"
    return header + "\n\n".join(text.removeprefix(header) for text in texts)


def _kernel_lines(kernel: Kernel) -> Iterator[str]:
    yield from _call_lines("@kernel", list(_launch_facts(kernel)), "")
    name = kernel.name if kernel.name.isidentifier() else re.sub(r"\W|^(?=\d)", "_", kernel.name)
    yield from _call_lines(f"def {escaped(name)}", list(_parameters(kernel)), ":")
    for buffer in kernel.locals:
        data = f"[{', '.join(literal(value, buffer.dtype) for value in buffer.data)}]"
        arguments = [_buffer_type(buffer), *([data] if buffer.space is Space.CONSTANT else [])]
        maker = "table" if buffer.space is Space.CONSTANT else "private" if buffer.private else "scratch"
        yield from (f"    {line}" for line in _call_lines(f"{escaped(buffer.name)} = {maker}", arguments, ""))
    yield from _BodyPrinter(kernel).lines()


def _call_lines(head: str, arguments: Sequence[str], tail: str) -> list[str]:
    if len(line := f"{head}({', '.join(arguments)}){tail}") <= _WIDTH:
        return [line]
    lines = []
    for argument in arguments:
        if '"' in argument or "'" in argument:
            lines.append(f"    {argument},")
        else:
            pieces = re.sub(r"(?<!,) ", "\0", f"{argument},")  # break only after a comma
            wrapped = textwrap.wrap(
                pieces,
                _WIDTH,
                initial_indent=" " * 4,
                subsequent_indent=" " * 8,
                break_long_words=False,
                break_on_hyphens=False,
            )
            lines += [piece.replace("\0", " ") for piece in wrapped]
    return [f"{head}(", *lines, f"){tail}"]


def _list(items: Iterable[Expr | int | str]) -> str:
    return f"[{', '.join(format_expression(item) if isinstance(item, Expr) else str(item) for item in items)}]"


def _table(entries: Iterable[tuple[str, str]]) -> str:
    return f"{{{', '.join(f'{escaped(key)}: {value}' for key, value in entries)}}}"


def _quoted(text: str) -> str:
    return '"' + text.encode("unicode_escape").decode().replace('"', '\\"') + '"'


def _launch_facts(kernel: Kernel) -> Iterator[str]:
    buffers = kernel.buffers.values()
    ranges = [(b.name, _list([b.values.low, b.values.high, *b.values.skips])) for b in buffers if b.values]
    facts = {
        "name": "" if kernel.name.isidentifier() else _quoted(kernel.name),
        "grid": _list(kernel.grid or ()),
        "threads": _list(kernel.threads),
        "model": "" if kernel.model is Model.SEQUENTIAL else _quoted(kernel.model.value),
        "stages": str(kernel.stages or ""),
        "explicit_sync": "1" if kernel.explicit_sync else "",
        "requires": _list(kernel.requires),
        "assumes": _list(kernel.assumes),
        "caps": _list(kernel.caps),
        "bind": _table((s.name, format_expression(s.bound)) for s in kernel.scalars.values() if s.bound is not None),
        "strides": _table((b.name, _list(b.strides)) for b in buffers if b.strides),
        "contents": _table((b.name, _list(b.contents)) for b in buffers if b.contents),
        "values": _table(ranges),
        "unique": _list(escaped(b.name) for b in buffers if b.unique),
        "sorted": _list(escaped(b.name) for b in buffers if b.sorted),
        "absent": _list(escaped(b.name) for b in buffers if b.absent),
        "same": _table((b.name, escaped(b.same_as)) for b in buffers if b.same_as),
        "aliases": _list(_list(map(escaped, pair)) for pair in kernel.aliases),
        "inferred": _list(map(_quoted, kernel.inferred)),
        "example": f"{{{', '.join(f'{_quoted(key)}: {value}' for key, value in kernel.example)}}}",
        "origin": _quoted(kernel.origin),
    }
    return (f"{key}={text}" for key, text in facts.items() if text not in ("", "[]", "{}", '""'))


def _buffer_type(buffer: Buffer) -> str:
    return f"{buffer.dtype}{'[...]' if buffer.shape is None else _list(buffer.shape)}"


def _root(name: str) -> str:
    return re.split(r"[.\[]", name, maxsplit=1)[0]


def _parameters(kernel: Kernel) -> Iterator[str]:
    written = walk.written_buffers(kernel.body)

    def annotation(param: Buffer | Scalar) -> str:
        if isinstance(param, Scalar):
            return str(param.dtype)
        wrapper = "Scratch" if param.space is Space.SCRATCH else "Out" if param.name in written else ""
        return f"{wrapper}[{_buffer_type(param)}]" if wrapper else _buffer_type(param)

    for root, group in itertools.groupby(kernel.params, lambda param: _root(param.name)):
        members = [(param.name.removeprefix(root), annotation(param)) for param in group]
        yield f"{escaped(root)}: {_table(_fields(members)) if members[0][0] else members[0][1]}"


def _fields(members: list[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """A struct's fields, with `nb[0]` to `nb[2]` as `nb[:3]`. `_` stands for the argument itself."""
    for (stem, kind), run in itertools.groupby(members, lambda m: (re.sub(r"\[\d+\]$", "", m[0]), m[1])):
        keys = [key for key, _ in run]
        if keys == [f"{stem}[{k}]" for k in range(len(keys))]:
            keys = [f"{stem}[:{len(keys)}]"]
        yield from ((key[1:] if key[0] == "." else f"_{key}", kind) for key in keys)


@dataclass(frozen=True)
class _Sliced(Access):
    """An access whose `index` holds where each slice starts, and whose mask leaves out the buffer's edges."""

    #: The subscript: a slice's length, 0 for a single index, or None for a new axis.
    lengths: tuple[int | None, ...] = ()


def _sliced(access: Access, buffer: Buffer, facts: Facts) -> Access:
    """The access as slices, if it moves along the buffer's axes in order and stays within their edges."""
    if access.flat or not access.shape or access.pipe != "S":
        return access
    inside = facts.assuming(access.mask)
    starts, edges = [], set()
    lengths: list[int | None] = []
    axis = 0
    for index, extent in zip(access.index, buffer.extents, strict=True):
        view = views.affine(index, access.shape, facts)
        moving = [k for k, step in enumerate(view.steps) if step != build.ZERO] if view else []
        if view is None or len(moving) > 1:
            return access
        starts.append(view.base)
        if not moving:
            lengths.append(0)
            continue
        tests = (build.ge(index, 0), build.lt(index, extent))
        skipped = access.shape[axis : moving[0]]
        if (
            view.steps[moving[0]] != build.ONE
            or moving[0] < axis
            or max(skipped, default=1) > 1
            or not all(map(inside.proves, tests))
        ):
            return access
        edges |= {part for test in tests for part in build.conjuncts(facts.simplify(test))}
        lengths += [*[None] * len(skipped), access.shape[moving[0]]]
        axis = moving[0] + 1
    if max(access.shape[axis:], default=1) > 1:
        return access
    lengths += [None] * (len(access.shape) - axis)
    rest = build.all_of(part for part in build.conjuncts(access.mask) if facts.simplify(part) not in edges)
    return _Sliced(access.buffer, access.dtype, access.shape, tuple(starts), rest, lengths=tuple(lengths))


class _BodyPrinter:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        facts = Facts(kernel)

        def with_slices(stmt: Stmt) -> list[Stmt]:
            if not isinstance(stmt, walk.MemoryOp):
                return [stmt]
            return [replace(stmt, access=_sliced(stmt.access, kernel.buffers[stmt.access.buffer], facts))]

        body = walk.map_statements(kernel.body, with_slices)
        slices = [op.access for op in walk.memory_ops(body) if isinstance(op.access, _Sliced)]
        starts = {
            start
            for a in slices
            for start, n in zip(a.index, [n for n in a.lengths if n is not None], strict=True)
            if n
        }
        taken = [*kernel.buffers, *kernel.scalars, *(size.key for size in walk.host_sizes(kernel))]
        namer = Namer([*WORDS, *(f"{word}_" for word in WORDS), *_FUNCTIONS, *(escaped(_root(name)) for name in taken)])
        self.schedule = schedule(body, namer, always=lambda expr: expr in starts and bool(expr.operands))
        self.names = dict(self.schedule.names)
        self.speller = Speller(self.names)
        steps = walk.statements(self.schedule.body)
        self.uses = Counter(node for step in steps for root in step_inputs(step) for node in inline_nodes(root))

    def lines(self) -> list[str]:
        return self.block(self.schedule.body)

    def block(self, body: Body) -> list[str]:
        lines = []
        for step in (step for position, step in enumerate(body) if not self.inlines(step, body, position)):
            first, *rest = self.step(step)
            lines += [mark(step) + first, *rest]
        return [f"    {line}" for line in lines or ["pass"]]

    def inlines(self, step: Stmt, body: Body, position: int) -> bool:
        """Whether this is a plain, nameless load that its one user, with no write before it, can spell."""
        if not isinstance(step, Load) or step.result.name or self.uses[step.result] != 1:
            return False
        for later in itertools.islice(body, position + 1, None):
            if isinstance(later, Define | Assign | Store) and any(
                step.result in inline_nodes(e) for e in step_inputs(later)
            ):
                text = self.load(step)
                if text.startswith("load("):
                    return False
                self.names[step.result] = text
                return True
            if not isinstance(later, Define | Load):
                break
        return False

    def step(self, step: Stmt) -> list[str]:
        text = self.speller.text
        match step:
            case Define(Named(label, value)):
                return [f"{label} = {text(value)}"]
            case Assign(target, Binary(op, left, right), False) if (
                op in _UPDATES and self.names.get(left) == self.names[target]
            ):
                return [f"{self.names[target]} {_UPDATES[op]} {self.speller.typed_by_context(right)}"]
            case Assign(target, value):
                return [f"{self.names[target]} = {text(value)}"]
            case Load(result):
                return [f"{self.names[result]} = {self.load(step)}"]
            case Store(access, value):
                place, options = self.place(access)
                stored = self.speller.typed_by_context(value)
                return [f"store({', '.join([place, stored, *options])})" if options else f"{place} = {stored}"]
            case Atomic(op, result, access, value):
                place, options = self.place(access)
                if step.expected is not None:
                    options = [f"expected={self.speller.typed_by_context(step.expected)}", *options]
                call = f"atomic_{op}({', '.join([place, self.speller.typed_by_context(value), *options])})"
                return [f"{self.names[result]} = {call}" if self.uses[result] else call]
            case Barrier():
                return [f"barrier({', '.join(self.barrier_options(step))})"]
            case ops.Sync(op, source, target, value, queue, depth, row):
                parts = [
                    *map(_quoted, (op, source, target)),
                    text(value),
                    *([escaped(queue), str(depth)] * bool(queue)),
                ]
                return [f"{f'{self.names[row]} = ' if row else ''}sync({', '.join(parts)})"]
            case Claim(condition, kind, message, severity):
                return [f"claim({', '.join([text(condition), *map(_quoted, (kind, message, severity))])})"]
            case For(counter, start, stop, stride, body):
                limits = (
                    [stop]
                    if (start, stride) == (build.ZERO, build.ONE)
                    else [start, stop, stride][: 2 + (stride != build.ONE)]
                )
                return [f"for {self.names[counter]} in range({', '.join(map(text, limits))}):", *self.block(body)]
            case While(condition, body):
                return [f"while {text(condition)}:", *self.block(body)]
            case If(condition, then, otherwise):
                return [
                    f"if {text(condition)}:",
                    *self.block(then),
                    *(["else:", *self.block(otherwise)] if otherwise else []),
                ]
        raise TypeError(step)

    def barrier_options(self, barrier: Barrier) -> Iterator[str]:
        plain = Barrier(build.TRUE, build.FALSE)
        for key in ("mask", "gone", "scope", "fences_scratch", "fences_global"):
            if (value := getattr(barrier, key)) != getattr(plain, key):
                yield f"{key}={self.speller.text(value) if isinstance(value, Expr) else repr(value)}"

    def load(self, load: Load) -> str:
        place, options = self.place(load.access)
        masked = build.constant_of(load.access.mask) is not True or isinstance(load.access, _Sliced)
        if masked and load.fill != build.const(0, load.fill.dtype):
            fill = "None" if isinstance(load.fill, Undef) else self.speller.typed_by_context(load.fill)
            options.append(f"fill={fill}")
        return f"load({', '.join([place, *options])})" if options else place

    def place(self, access: Access) -> tuple[str, list[str]]:
        """The subscript, and the keyword arguments that it needs."""
        name, text = escaped(access.buffer), self.speller.text
        options = [] if build.constant_of(access.mask) is True else [f"mask={text(access.mask)}"]
        if isinstance(access, _Sliced):
            starts = iter(access.index)
            parts = ["None" if n is None else self.slice(next(starts), n) for n in access.lengths]
            return f"{name}[{', '.join(parts)}]", options
        shown = [*access.index, *([access.mask] if options else [])]
        if build.common_shape(*(item.shape for item in shown)) != access.shape:
            options.append(f"shape={list(access.shape)}")
        if access.pipe != "S":
            options.append(f"pipe=({_quoted(access.pipe)}, {access.instruction})")
        if access.flat:
            name += ".flat" if access.dtype is self.kernel.buffers[access.buffer].dtype else f".flat({access.dtype})"
        return f"{name}[{', '.join(map(text, access.index))}]", options

    def slice(self, start: Expr, length: int) -> str:
        first = self.speller.text(start)
        return f"{first}:{self.speller.text(build.add(start, length))}" if length else first
