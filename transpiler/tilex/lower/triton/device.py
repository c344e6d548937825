"""The jit function, as a tree of steps for the template to spell."""

import math
from dataclasses import dataclass, field

from tilex.ir import build, walk
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Access, Atomic, Barrier, Binary, Body, Dot, Expr, For, If, Load, Stmt, Store, Undef, While
from tilex.ir.origins import Traced, stamped
from tilex.ir.schedule import Assign, Define, Schedule, step_inputs
from tilex.ir.types import BF16, BOOL, F32, I32, I64
from tilex.lower.interface import Argument, Interface
from tilex.lower.triton.spelling import SUM, Code, Speller, type_name

#: Triton finds out for itself whether an argument is a multiple of this, and never asks for more.
_SPECIALISED_DIVISOR = 16
_IN_PLACE = {"add": "+", "sub": "-", "mul": "*"}


@dataclass(frozen=True)
class Step(Traced):
    """`kind` says how the template spells it, and `fields` fill that in."""

    kind: str
    fields: dict[str, str] = field(default_factory=dict)
    body: tuple["Step", ...] = ()
    otherwise: tuple["Step", ...] = ()


def _assignment(name: str, value: str, operator: str = "") -> Step:
    return Step("assign", {"name": name, "operator": operator, "value": value})


class DevicePlan:
    def __init__(self, kernel: Kernel, facts: Facts, interface: Interface, scheduled: Schedule) -> None:
        self._kernel, self._facts, self._names = kernel, facts, scheduled.names
        self._arguments = interface.names
        roots = [expr for step in walk.statements(scheduled.body) for expr in step_inputs(step)]
        self._read = set(walk.leaves(*roots))
        self.spell = Speller(facts, roots)
        self._types: dict[str, Code] = {}
        scalars = [argument for argument in interface.kernel_arguments if argument.buffer is None]
        self.steps = (
            *(step for argument in scalars for step in self._received(argument)),
            *self._block(scheduled.body),
        )

    def _received(self, argument: Argument) -> list[Step]:
        """Give a scalar argument its type, which Triton takes from the value, and show Triton what divides it."""
        name, symbol = argument.name, build.symbol(argument.key, argument.dtype)
        dtype = self.spell.held(symbol)
        code = Code(name, dtype, weak=True)
        if dtype is BOOL:
            code = Code(f"{name} != 0", BOOL)
        elif dtype is BF16:
            code = self.spell.converted(Code(name, F32, weak=True), BF16)
        elif dtype not in (I32, F32):
            code = self.spell.strong(code)
        divisor = math.gcd(self._facts.divisor(symbol), _SPECIALISED_DIVISOR) if dtype.is_int else 1
        self.spell.known[symbol] = Code(name, dtype, weak=code.weak and divisor == 1)
        if divisor > 1:
            return [Step("multiple", {"name": name, "value": code.text, "divisor": str(divisor)})]
        return [] if code.weak else [_assignment(name, code.text)]

    def _block(self, body: Body) -> tuple[Step, ...]:
        return tuple(step for stmt in body for step in stamped([self._step(stmt)], stmt))

    def _declare(self, var: Expr, code: Code) -> str:
        """Every variable that goes by this one's name holds the type of `code`."""
        name = self._names[var]
        self._types[name] = Code(name, code.dtype, weak=code.weak)
        self.spell.known |= {other: self._types[name] for other, label in self._names.items() if label == name}
        return name

    def _step(self, stmt: Stmt) -> Step:
        spell = self.spell
        match stmt:
            case Define(named):
                code = spell.assignable(spell(named.value))
                spell.known[named] = Code(named.label, code.dtype)
                return _assignment(named.label, code.text)
            case Assign():
                return self._assign(stmt)
            case Load(result, access, fill):
                masked = access.mask != build.TRUE and not isinstance(fill, Undef)
                other = {"other": spell(fill).text} if masked else {}
                return Step(
                    "load", {**self._access(access), **other, "name": self._declare(result, Code("", result.dtype))}
                )
            case Store(access, value):
                return Step("store", {**self._access(access), "value": spell(value).text})
            case Atomic(op, result, access, value):
                name = self._declare(result, Code("", result.dtype)) if result in self._read else ""
                function = "xchg" if op == "exchange" else op
                return Step(
                    "atomic", {**self._access(access), "op": function, "value": spell(value).text, "name": name}
                )
            case Barrier():
                return Step("barrier")
            case For():
                return self._loop(stmt)
            case While(condition, body):
                return Step("while", {"condition": spell.strong(spell(condition)).text}, self._block(body))
            case If(condition, then, otherwise):
                return Step("if", {"condition": spell(condition).text}, self._block(then), self._block(otherwise))
        raise AssertionError(f"{type(stmt).__name__} in a sequential kernel")

    def _assign(self, stmt: Assign) -> Step:
        spell, value = self.spell, stmt.value
        if stmt.declares:
            sharing = [var for var, name in self._names.items() if name == self._names[stmt.target]]
            wide = any(spell.held(var) is I64 for var in sharing)
            self._declare(stmt.target, Code("", I64 if wide else spell.held(stmt.target)))
        target = self._types[self._names[stmt.target]]
        code = spell.assignable(spell.converted(spell(value), target.dtype))
        if isinstance(value, Binary) and value.op in _IN_PLACE and not isinstance(value.right, Dot):
            operator = _IN_PLACE[value.op]
            if code.text == f"{target.text} {operator} {(rest := spell(value.right)).within(code.precedence + 1)}":
                return _assignment(target.text, rest.text, operator)
        return _assignment(target.text, code.text)

    def _loop(self, loop: For) -> Step:
        spell = self.spell
        bounds = [spell(item) for item in (loop.start, loop.stop, loop.step)]
        beyond = build.add(loop.stop, build.sub(loop.step, 1))
        wide = spell.held(beyond) is I64 or any(code.dtype is I64 for code in bounds)
        if wide and not any(code.dtype is I64 and not code.weak for code in bounds):
            bounds[1] = spell.strong(spell.converted(bounds[1], I64))
        texts = [code.text for code in bounds]
        texts = texts if loop.step != build.ONE else texts[:2] if loop.start != build.ZERO else texts[1:2]
        name = self._declare(loop.counter, Code("", I64 if wide else I32, weak=True))
        return Step("for", {"name": name, "bounds": ", ".join(texts)}, self._block(loop.body))

    def _access(self, access: Access) -> dict[str, str]:
        buffer = self._kernel.buffers[access.buffer]
        *plain, typed = ([] if part == build.ZERO else [self.spell(part).within(SUM + 1)] for part in access.index)
        pointer = " + ".join([self._arguments[access.buffer], *(text for part in plain for text in part)])
        if access.dtype is not buffer.dtype:
            cast = f"{f'({pointer})' if any(plain) else pointer}.to(tl.pointer_type({type_name(access.dtype)}))"
            pointer = " + ".join([cast, *typed])
        mask = {} if access.mask == build.TRUE else {"mask": self.spell(access.mask).text}
        return {"pointer": pointer, **mask}
