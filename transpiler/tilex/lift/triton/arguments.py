"""A kernel's arguments: what each is, from the launch file, the source and the guesses so far."""

import re
from dataclasses import dataclass, replace

from tilex.ir import build, walk
from tilex.ir.contract import Contract, declared_dtype
from tilex.ir.errors import InputError, Loc, TilexError, UnsupportedError
from tilex.ir.kernel import Buffer
from tilex.ir.launch import Constant, Launch
from tilex.ir.ops import Expr, Unary
from tilex.ir.types import BOOL, F32, I32, INDEX, STORED_DTYPES, DType
from tilex.lift.triton.arithmetic import weak
from tilex.lift.triton.guesses import POINTER_NAME, TILE_LENGTH, TILE_SIDE, Guesses, first_guess
from tilex.lift.triton.statements import Interpreter
from tilex.lift.triton.tuning import Tuning
from tilex.lift.triton.values import TL_DTYPES, External, Pointer, PointerType, Value, Weak, Window, describe

_NAME = re.compile(r"[^\W\d]\w*")
_FUNCTIONS = {"min", "max", "cdiv", "next_pow2", "where", "and", "or", "not"}
#: Constexprs whose names say that they are schedule, not problem sizes, get a value even if they could stay symbolic.
_SCHEDULE = {re.compile(r"GROUP_(SIZE_)?M"): 8, re.compile(r"SPLIT_K"): 1}
_SIDE = re.compile(r"(BLOCK|TILE)(_[A-Z_]+)?")


@dataclass(frozen=True)
class Parameter:
    name: str
    loc: Loc
    constexpr: bool
    #: The type that an annotation gives, and a sequence of the default value if there is one.
    annotation: DType | PointerType | None
    default: tuple[Value, ...]


def constant_value(constant: Constant) -> Value:
    """A launch file's constant, where a string may name a type or None."""
    if not isinstance(constant, str):
        return constant
    if constant == "None":
        return None
    return STORED_DTYPES.get(constant) or TL_DTYPES.get(constant.removeprefix("tl.")) or constant


def _constant_text(value: Value) -> Constant:
    return value if isinstance(value, int | float | str) else str(value)


def _sizes_named(launch: Launch) -> set[str]:
    """The names in the launch file's integer expressions."""
    terms = [
        *(launch.grid or ()),
        *(text.partition("[")[2] for text in launch.buffers.values()),
        *(term for terms in (*launch.strides.values(), *launch.contents.values()) for term in terms),
        *launch.values.values(),
    ]
    return set(_NAME.findall(" ".join(map(str, terms))))


class Arguments:
    """One reading of the arguments. `launch` is the user's with all that was found or guessed filled in."""

    def __init__(self, parameters: list[Parameter], launch: Launch, tuning: Tuning, guesses: Guesses) -> None:
        self._parameters, self._given, self._tuning, self._guesses = parameters, launch, tuning, guesses
        self.inferred: list[str] = []
        self._sizes = _sizes_named(launch)
        guesses.sizes = self._sizes | launch.scalars.keys()
        self._pointers: dict[str, DType | None] = {}
        self._scalars: dict[str, DType] = {}
        self._constants: dict[str, Value] = {}
        self._assumes: list[Expr] = []
        grouped = [name for group in (*launch.same, *launch.aliases) for name in group]
        self._declared = {
            *launch.buffers,
            *launch.descriptors,
            *launch.absent,
            *launch.values,
            *launch.contents,
            *launch.unique,
            *launch.sorted,
            *grouped,
        }
        for parameter in parameters:
            self._classify(parameter)
        fixed = {name: value for name, value in launch.constants.items() if name in self._scalars}
        constants = {name: _constant_text(value) for name, value in self._constants.items()}
        self.launch = replace(
            launch,
            constants={**constants, **{k: v for k, v in launch.constants.items() if k not in fixed}},
            bind={**launch.bind, **fixed},
            scalars={**{name: str(dtype) for name, dtype in self._scalars.items()}, **launch.scalars},
        )
        known = {name: text for name, text in self.launch.scalars.items() if name not in self._constants}
        self.contract = Contract(replace(self.launch, scalars=known), self._scalars, list(self._pointers))

    def _classify(self, parameter: Parameter) -> None:
        name, launch, guesses = parameter.name, self._given, self._guesses
        declared = declared_dtype(launch, name)
        if name in self._declared or isinstance(parameter.annotation, PointerType):
            self._pointers[name] = (
                parameter.annotation.element if isinstance(parameter.annotation, PointerType) else None
            )
            if name not in launch.buffers and name not in launch.absent and not self._pointers[name]:
                guesses.pointers.setdefault(
                    name, I32 if name in (*launch.values, *launch.contents, *launch.unique) else F32
                )
        elif name in launch.constants and (parameter.constexpr or not isinstance(launch.constants[name], int | float)):
            self._constants[name] = constant_value(launch.constants[name])
        elif (
            name in self._tuning.heuristics.keys() - self._tuning.rereading
            and name not in guesses.pinned
            and name not in launch.constants
        ):
            pass
        elif declared or name in launch.bind or name in launch.constants:
            self._scalars[name] = declared or self._plain_type(parameter)
        elif parameter.constexpr or self._tuning.values.get(name, (None, "x"))[1] == "":
            self._classify_constexpr(parameter)
        elif name in guesses.pointers or (
            POINTER_NAME.search(name) and name not in self._sizes and "stride" not in name
        ):
            self._pointers[name] = None
            guesses.pointers.setdefault(name, first_guess(name))
        else:
            if name not in self._sizes and not parameter.annotation:
                guesses.undecided.add(name)
            self._scalars[name] = self._plain_type(parameter)

    def _plain_type(self, parameter: Parameter) -> DType:
        """The type of a scalar that the launch file gives none."""
        name, launch = parameter.name, self._given
        if isinstance(parameter.annotation, DType):
            return parameter.annotation
        samples = [table[name] for table in (launch.constants, launch.bind, launch.example) if name in table]
        sample = next((item for item in (*samples, *parameter.default) if isinstance(item, float | bool)), None)
        if sample is not None:
            dtype = F32 if isinstance(sample, float) else BOOL
        else:
            dtype = I32 if name in self._sizes else self._guesses.scalars.setdefault(name, I32)
        if not parameter.constexpr and not (dtype is I32 and name in launch.bind):
            self.inferred.append(f"{name} is {dtype}")
        return dtype

    def _classify_constexpr(self, parameter: Parameter) -> None:
        name, guesses = parameter.name, self._guesses
        is_extent = any(name in _NAME.findall(text) for text in self._given.buffers.values())
        for pattern, value in _SCHEDULE.items():
            if pattern.fullmatch(name) and name not in guesses.pinned:
                guesses.pinned[name] = value
        if (
            _SIDE.fullmatch(name)
            and name not in guesses.pinned
            and not is_extent
            and name not in self._tuning.values
            and not parameter.default
        ):
            guesses.pinned[name] = TILE_SIDE
            guesses.sides.add(name)
        if name in self._tuning.values and not (is_extent and self._tuning.values[name][1]):
            value, origin = self._tuning.values[name]
        elif parameter.default:
            value, origin = parameter.default[0], ""
        elif name in guesses.pinned:
            value, origin = guesses.pinned[name], "a default"
        else:
            guesses.open.add(name)
            self._scalars[name] = self._plain_type(parameter)
            return
        self._constants[name] = value
        if origin:
            self.inferred.append(f"{name} = {describe(value)}, {origin}")

    def _symbolic(self, value: Value) -> Value:
        """A constant from the launch file that is an expression of sizes, as such."""
        if not isinstance(value, str):
            return value
        names = set(_NAME.findall(value)) - _FUNCTIONS
        known = {*self._scalars, *self._sizes, *self._constants, *self._given.constants}
        return weak(self.contract.parse(value)) if value.strip() and names <= known else value

    def values(self, reader: Interpreter) -> dict[str, Value]:
        """Each argument as the kernel's body sees it."""
        values = {name: self._symbolic(value) for name, value in self._constants.items()}
        for name in self._pointers:
            buffer = self._buffer(name)
            pointer = Pointer(buffer.same_as or name, buffer.dtype, buffer.dtype, build.ZERO)
            values[name] = None if buffer.absent else pointer
        on_host = dict(values)
        for parameter in self._parameters:
            if (name := parameter.name) in self._scalars:
                value = self.contract.value(name)
                on_host[name] = weak(build.cast(value, INDEX) if value.dtype.is_int else value)
                values[name] = on_host[name] if parameter.constexpr else value
        for name, rule in self._tuning.heuristics.items():
            if name not in self._given.constants:
                values[name] = on_host[name] = self._heuristic(reader, name, rule, on_host)
        return values | {name: self._descriptor(reader, name, values) for name in self._given.descriptors}

    def _descriptor(self, reader: Interpreter, name: str, values: dict[str, Value]) -> Window:
        """A tensor descriptor that the host made of a whole buffer."""
        launch, terms = self._given, self._given.descriptors[name]
        buffer = self._buffer(name) if isinstance(values.get(name), Pointer) else None
        if buffer is None or len(buffer.shape or ()) != len(terms):
            problem = f"the descriptor {name} needs a shape under buffers, with one axis for each of its block's"
            raise InputError(problem, launch.loc)
        extents = (values[term] if term in values else weak(self.contract.parse(term)) for term in map(str, terms))
        return Window(values[name], buffer.extents, buffer.element_strides, reader.shape(tuple(extents)), None, "zero")

    def _heuristic(self, reader: Interpreter, name: str, rule: Value, on_host: dict[str, Value]) -> Value:
        reader.on_host = True
        try:
            value = reader.call(rule, [on_host], {})
        except TilexError as error:
            remedy = f"give {name} under constants in the launch file"
            raise UnsupportedError(f"the heuristic for {name}: {error.message}", reader.loc, remedy) from error
        reader.on_host = False
        if isinstance(value, Weak) and any(
            isinstance(n, Unary) and n.op == "next_pow2" for n in walk.postorder([value.expr])
        ):
            # A tile needs one extent, which serves the sizes whose own tile would be no larger.
            covered = value.expr.value if isinstance(value.expr, Unary) else value.expr
            self._assumes.append(build.le(covered, TILE_LENGTH))
            self.inferred.append(f"{name} = {TILE_LENGTH}, a default")
            value = TILE_LENGTH
        if not isinstance(value, Weak | External):
            self.launch.constants.setdefault(name, _constant_text(value))
        return value

    def _buffer(self, name: str, loc: Loc | None = None) -> Buffer:
        target = self.contract.target_of(name)
        return self.contract.buffer(name, self._pointers[target] or self._guesses.pointers.get(target, F32), loc=loc)

    def params(self) -> list[Buffer | str]:
        return [
            self._buffer(item.name, item.loc) if item.name in self._pointers else item.name
            for item in self._parameters
            if item.name in self._pointers or item.name in self._scalars
        ]

    def notes(self) -> list[str]:
        """All that was guessed, in words."""
        untyped = [n for n in self._pointers if n in self._guesses.pointers and not self.contract.buffer_dtype(n)]
        return [*(f"{name} points to {self._guesses.pointers[name]}" for name in untyped), *self.inferred]

    @property
    def assumes(self) -> tuple[Expr, ...]:
        return tuple(self._assumes)

    def hint(self, name: str) -> int:
        """`num_warps` or `num_stages`, or 0 if nothing gives it."""
        value = self._given.constants.get(name, self._tuning.values.get(name, (0,))[0])
        if not isinstance(value, int) or value < 0:
            raise InputError(f"{name} must be a whole number, but is {describe(value)}", self._given.loc)
        return value
