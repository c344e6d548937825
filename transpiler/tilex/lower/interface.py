"""How a host calls an emitted kernel: its arguments, the launcher's checks, its header and its launch file."""

import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.launch import Constant, Launch, Term
from tilex.ir.ops import Const, Expr, Symbol
from tilex.ir.schedule import Namer
from tilex.ir.spelling import format_expression
from tilex.ir.types import BOOL, INDEX, DType
from tilex.safety.verdict import Checked, Verdict


@dataclass(frozen=True)
class Argument:
    """`key` is its name in the IR, `name` its identifier in the code. `buffer` is None for a scalar or size."""

    key: str
    name: str
    dtype: DType
    buffer: Buffer | None = None
    written: bool = False
    #: What the launch facts say that this scalar equals.
    bound: Expr | None = None


@dataclass(frozen=True)
class Derived:
    """A size that a launcher can read off a tensor: axis `axis` of `buffer` is `factor * size + offset`."""

    size: Argument
    buffer: Argument
    axis: int
    is_stride: bool
    factor: int = 1
    offset: int = 0


@dataclass(frozen=True)
class Interface:
    name: str
    #: What the device code takes: the global buffers that it accesses, then the scalars and sizes that it reads.
    kernel_arguments: tuple[Argument, ...]
    #: What a launcher needs: those, and the sizes in the grid, shapes and clauses, in the order of `all_arguments`.
    launcher_arguments: tuple[Argument, ...]
    #: Every argument of the source in its order, used or not, then the sizes that only the host knows.
    all_arguments: tuple[Argument, ...]
    derived: tuple[Derived, ...]
    #: The clauses that a launcher checks, each with its text. They may use floordiv, mod, cdiv and next_pow2.
    checks: tuple[tuple[Expr, str], ...]

    @property
    def names(self) -> dict[str, str]:
        """Each argument's identifier, by key."""
        return {argument.key: argument.name for argument in self.all_arguments}

    def namer(self, reserved: Iterable[str]) -> Namer:
        """Names for locals, clear of the target's words and of the arguments."""
        return Namer([*reserved, self.name, *self.names.values()])


def flat_name(key: str) -> str:
    """`args.nb[0]` as `args_nb_0`."""
    return re.sub(r"[^A-Za-z0-9_]", "_", key.replace("]", ""))


def plan_interface(
    kernel: Kernel, facts: Facts, reserved: Collection[str], also_read: Iterable[Expr] = ()
) -> Interface:
    """`reserved` are the target's own words. `also_read` are expressions that the emitter adds, such as the grid."""
    taken = set(reserved)

    def identifier(key: str) -> str:
        name = flat_name(key)
        name = f"k{name}" if name[0].isdigit() else name
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    written = walk.written_buffers(kernel.body)
    arguments: dict[str, Argument] = {}
    name = identifier(kernel.name)
    for param in kernel.params:
        if not isinstance(param, Buffer):
            arguments[param.name] = Argument(param.name, identifier(param.name), param.dtype, bound=param.bound)
        elif param.space is Space.GLOBAL:
            arguments[param.name] = Argument(
                param.name, identifier(param.name), param.dtype, param, param.name in written
            )
    for size in walk.host_sizes(kernel):
        arguments[size.key] = Argument(size.key, identifier(size.key), facts.machine_type(size))

    buffers = walk.used_buffers(kernel)
    addressed = {op.access.buffer for op in walk.memory_ops(kernel.body) if not op.access.flat}
    strides = [stride for key in kernel.buffers if key in addressed for stride in kernel.buffers[key].element_strides]
    on_device = {symbol.key for symbol in walk.symbols([*walk.all_inputs(kernel.body), *strides, *also_read])}
    shapes = [expr for buffer in buffers for expr in (*buffer.extents, *(buffer.strides or ()))]
    on_host = {symbol.key for symbol in walk.symbols([*kernel.blocks, *shapes])} | on_device
    clauses = _relevant(kernel.clauses, on_host)
    on_host |= {symbol.key for symbol in walk.symbols(clauses)}

    device = [arguments[buffer.name] for buffer in buffers] + [a for a in arguments.values() if a.key in on_device]
    launcher = [a for a in arguments.values() if a in device or a.key in on_host]
    names = {key: argument.name for key, argument in arguments.items()}
    return Interface(
        name,
        tuple(device),
        tuple(launcher),
        tuple(arguments.values()),
        derived_sizes(buffers, arguments),
        tuple((clause, _text(clause, names.__getitem__)) for clause in clauses),
    )


def _relevant(clauses: tuple[Expr, ...], keys: set[str]) -> list[Expr]:
    """The clauses that bear on `keys`, directly or through others."""
    keys = set(keys)
    mentioned = {clause: {symbol.key for symbol in walk.symbols([clause])} for clause in clauses}
    for _ in clauses:
        keys.update(*(names for names in mentioned.values() if names & keys))
    return [clause for clause, names in mentioned.items() if names & keys]


def derived_sizes(buffers: list[Buffer], arguments: dict[str, Argument]) -> tuple[Derived, ...]:
    found: dict[str, Derived] = {}
    plain = Facts()
    for buffer in buffers:
        for is_stride, sizes in ((False, buffer.extents), (True, buffer.strides or ())):
            for axis, size in enumerate(sizes):
                poly = plain.poly(size)
                match poly.atoms:
                    case [Symbol(key) as symbol] if (linear := poly.linear_in(symbol)) and linear[0] > 0:
                        way = Derived(arguments[key], arguments[buffer.name], axis, is_stride, linear[0], poly.offset)
                        if key not in found or way.factor < found[key].factor:
                            found[key] = way
    return tuple(found.values())


def _text(expr: Expr, rename: Callable[[str], str]) -> str:
    symbols: dict[Expr, Expr] = {s: replace(s, key=rename(s.key)) for s in walk.symbols([expr])}
    return format_expression(walk.substitute(expr, symbols), escape=False)


def comment_text(text: str) -> str:
    """`text` as one line that cannot end or continue a comment or a string in any target."""
    return re.sub(r"[^ -~]|[\\\"]|\*(?=/)|\?(?=\?)", "_", text)


def header_lines(checked: Checked, interface: Interface) -> list[str]:
    """What the top of an output says, without comment marks."""
    kernel = checked.kernel
    name = interface.names.__getitem__
    origin = f" from {kernel.origin}" if kernel.origin else ""
    lines = [f"{kernel.name}: converted by tilex{origin} for {checked.device.name}."]
    if checked.verdict is Verdict.UNKNOWN:
        lines.append("NOT PROVED SAFE: emitted under --allow-unproved.")
    else:
        lines.append(f"Verdict: {checked.verdict.value}.")
    buffers = [f"{name(b.name)}: {_buffer_type(b, name)}" for b in walk.used_buffers(kernel)]
    lines += [f"Buffers: {', '.join(buffers)}."] if buffers else []
    for title, clauses in (("Requires", kernel.requires), ("Assumes", kernel.assumes), ("Size caps", kernel.caps)):
        lines += [f"{title}: {', '.join(_text(clause, name) for clause in clauses)}."] if clauses else []
    lines += [f"Inferred: {fact}." for fact in kernel.inferred]
    return [comment_text(line) for line in lines]


def _buffer_type(buffer: Buffer, name: Callable[[str], str]) -> str:
    return f"{buffer.dtype}[{', '.join(_text(extent, name) for extent in buffer.extents)}]"


def launch_of(kernel: Kernel, interface: Interface | None = None, threads: Iterable[int] | None = None) -> Launch:
    """The launch-file table of a kernel; with an `interface`, of the code emitted for it."""
    names = interface.names if interface else {}

    def name(key: str) -> str:
        return names.get(key, key)

    def term(expr: Expr) -> Term:
        return int(expr.value) if isinstance(expr, Const) else _text(expr, name)

    def constant(expr: Expr) -> Constant:
        return expr.value if isinstance(expr, Const) else _text(expr, name)

    buffers = walk.used_buffers(kernel) if interface else [b for b in kernel.params if isinstance(b, Buffer)]
    shaped = [buffer for buffer in buffers if buffer.shape is not None]
    bound = {scalar.name: scalar.bound for scalar in kernel.scalars.values() if scalar.bound is not None}
    scalars = {scalar.name: scalar.dtype for scalar in kernel.scalars.values()}
    requires = list(kernel.requires)
    if interface:
        # A bound argument is gone from the code, but may be all that a caller's inputs say of a size.
        scalars = {a.key: a.dtype for a in interface.kernel_arguments if a.buffer is None}
        ties = [(key, value) for key, value in bound.items() if isinstance(value, Symbol) and value.dtype is INDEX]
        requires += [build.eq(build.symbol(key), value) for key, value in ties]
        bound = {}
    kept = {buffer.name for buffer in buffers}
    return Launch(
        grid=[term(size) for size in kernel.grid] if kernel.grid else None,
        threads=list(kernel.threads if threads is None else threads) or None,
        buffers={name(b.name): _buffer_type(b, name) for b in shaped},
        scalars={name(key): str(dtype) for key, dtype in scalars.items()},
        strides={name(b.name): [term(stride) for stride in b.strides] for b in shaped if b.strides},
        bind={key: constant(value) for key, value in bound.items()},
        requires=[_text(clause, name) for clause in requires if clause.dtype is BOOL],
        assumes=[_text(clause, name) for clause in kernel.assumes],
        caps=[_text(clause, name) for clause in kernel.caps],
        contents={name(b.name): [term(size) for size in b.contents] for b in buffers if b.contents},
        values={
            name(b.name): [f"{term(b.values.low)}..{term(b.values.high)}", *b.values.skips] for b in buffers if b.values
        },
        unique=[name(b.name) for b in buffers if b.unique],
        sorted=[name(b.name) for b in buffers if b.sorted],
        aliases=[[name(a), name(b)] for a, b in kernel.aliases if {a, b} <= kept],
        same=[[name(b.name), name(b.same_as)] for b in buffers if b.same_as],
        absent=[name(b.name) for b in buffers if b.absent],
        example={name(key): value for key, value in kernel.example},
    )
