"""A kernel's compile-time parameters: from the launch file, else from a launch in the file, a default or a guess."""

import re
from collections.abc import Iterable
from dataclasses import replace

from tilex.ir import build
from tilex.ir.clauses import parse_expression
from tilex.ir.errors import InputError, TilexError
from tilex.ir.launch import Launch
from tilex.ir.ops import Expr
from tilex.ir.types import F32, STORED_DTYPES, DType
from tilex.lift.mojo import numbers
from tilex.lift.mojo.evaluator import Evaluator
from tilex.lift.mojo.host import Host, enclosing
from tilex.lift.mojo.syntax import Node
from tilex.lift.mojo.values import Name, as_int

OPEN, ARGUMENT = Name(("_",)), Name(("an argument",))
_THREAD_COUNT = re.compile(r"(?i)(num_|n_?)?threads|threads_per_block|tpb|block_?(size|dim|threads)?")
#: Usual values for a parameter that shapes the kernel, by its name.
_USUAL = {re.compile(r"(?i).*(simd|vec|unroll).*|width|t[mn]"): 4, re.compile(r"(?i).*tile.*|b[mnk]|block_[mnk]"): 16}
#: For any other that an array's length or a vector's width depends on.
_SMALL_COUNT = 4


def is_layout(formal: Node) -> bool:
    return formal.word("type") in ("Layout", "TensorLayout")


class Parameters:
    def __init__(self, c: Evaluator, host: Host, kernel: Node, launch: Launch) -> None:
        self._c, self._launch = c, launch
        self.functions = [*enclosing(kernel, ("function", "struct")), kernel]
        self._arguments = [formal for function in self.functions for formal in function.formals("arguments")]
        idle = {f.word("name") for f in kernel.formals("parameters") if kernel.words.count(f.word("name")) == 1}
        self._used = host.reach(kernel) - idle
        self._values: dict[Node, object] = {}
        self._notes: list[str] = []
        #: The integers that nothing gives a value, and those of them that turned out to need one.
        self._open, self._fixed = set[str](), set[str]()
        for function in self.functions:
            launched = host.parameters_of(c, function)
            for formal in function.formals("parameters"):
                self._settle(formal, launched.get(formal.word("name")))
        self.launch = replace(launch, constants=self._constants(host) | launch.constants)

    def typed_by(self, formal: Node) -> list[str]:
        """The arguments whose types name a parameter."""
        typed = [item for item in self._arguments if item.get("type") and formal.word("name") in item["type"].words]
        return [item.word("name") for item in typed]

    def _settle(self, formal: Node, launched: object) -> None:
        name, launch = formal.word("name"), self._launch
        declared = [text for key in self.typed_by(formal) if (text := (launch.buffers | launch.scalars).get(key))]
        if name in launch.constants:
            self._values[formal] = self._given(formal)
        elif declared and is_layout(formal):
            return
        elif declared and formal.word("type") == "DType":
            self._values[formal] = STORED_DTYPES.get(declared[0].partition("[")[0].strip(), F32)
        elif name == "target" and "String" in formal.word("type"):
            self._values[formal] = "gpu"
        elif launched is not None and not self._is_a_size(name):
            self._values[formal] = launched
            shown = launched if isinstance(launched, DType) else numbers.literal(launched)
            if shown is not None and name in self._used:
                self._notes.append(f"{name} = {shown}")

    def _is_a_size(self, name: str) -> bool:
        """Whether the launch file's shapes leave a name symbolic."""
        return any(name in re.findall(r"\w+", text) for text in self._launch.buffers.values())

    def _given(self, formal: Node) -> object:
        name, launch = formal.word("name"), self._launch
        value = launch.constants[name]
        if formal.word("type") == "DType":
            if value not in STORED_DTYPES:
                raise InputError(f"{name} is a DType", launch.loc, f"give one of {' '.join(STORED_DTYPES)}")
            return STORED_DTYPES[str(value)]
        if not isinstance(value, str) or "String" in formal.word("type"):
            return value

        def resolve(other: str) -> Expr:
            number = launch.constants.get(other)
            return build.symbol(other) if number is None or isinstance(number, str) else parse_expression(number)

        if (number := build.constant_of(parse_expression(value, resolve, launch.loc))) is None:
            raise InputError(f'the constant {name} = "{value}" is no number', launch.loc)
        return number

    def _constants(self, host: Host) -> dict[str, bool | int | float | str]:
        """The kernel's own integer constants that the launch file names."""
        launch = self._launch
        terms = [launch.grid, launch.threads, launch.buffers, launch.requires, launch.assumes, launch.strides]
        wanted = (set(re.findall(r"\w+", str(terms))) | set(launch.constants)) & self._used
        wanted -= {formal.word("name") for formal in self._arguments}
        scope = host.scope_at(self._c, self.functions[-1]["body"], self._known)
        found: dict[str, bool | int | float | str] = {}
        for name in sorted(wanted):
            try:
                number = numbers.literal(self._c.look_up(name, scope)) if scope.holder(name) else None
            except TilexError:
                continue
            if isinstance(number, int):
                found[name] = number
                if isinstance(given := launch.constants.get(name), int) and given != number:
                    remedy = "make it a parameter of the kernel, or change the source"
                    raise InputError(f"{name} is {number} in the source, but {given} here", launch.loc, remedy)
        return found

    def _known(self, function: Node) -> dict[str, object]:
        formals = function.formals("parameters")
        defaults = {f.word("name"): int(f.word("default")) for f in formals if f.word("default").isdigit()}
        return defaults | {formal.word("name"): self._values[formal] for formal in formals if formal in self._values}

    def fix(self, names: Iterable[str]) -> bool:
        """Guess constants for these parameters from now on. False if none of them was left to run time."""
        new = (self._open - self._fixed).intersection(names)
        self._fixed |= new
        return bool(new)

    def at(self, threads: int) -> tuple[dict[Node, object], list[str]]:
        """The values for a block of this many threads, with what was assumed.

        A layout with no value is `OPEN`; an integer with none is `ARGUMENT`, unless a buffer's shape names it.
        """
        values, notes = dict(self._values), list(self._notes)
        for formal in (formal for function in self.functions for formal in function.formals("parameters")):
            name, kind = formal.word("name"), formal.word("type")
            if formal in values or formal.get("default"):
                continue
            guess: int | DType | None = None
            if is_layout(formal):
                values[formal] = OPEN
            elif kind in ("Int", "UInt"):
                usual = (value for pattern, value in _USUAL.items() if pattern.fullmatch(name))
                needed = _SMALL_COUNT if name in self._fixed else None
                count = threads if _THREAD_COUNT.fullmatch(name) else next(usual, needed)
                guess = None if self._is_a_size(name) else count
                if guess is not None or self._is_a_size(name):
                    values[formal] = as_int(build.symbol(name) if guess is None else guess)
                elif name in self._used:
                    values[formal] = ARGUMENT
                    self._open.add(name)
            elif kind == "Bool" and not self.typed_by(formal):
                values[formal] = guess = False
            elif kind == "DType":
                values[formal] = guess = F32
            if guess is not None and name in self._used:
                notes.append(f"{name} = {guess}")
        return values, notes
