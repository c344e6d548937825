"""Formulas over mathematical integers, written as SMT-LIB text and decided by z3.

Each gets a fresh context, a fixed seed and a limit on steps, never on time, so that answers repeat.
"""

from collections.abc import Iterable, Sequence
from typing import Any, Literal

from tilex.ir import work

Term = str
Answer = Literal["sat", "unsat", "unknown"]

PROOF_STEPS = 1_500_000
_SHRINK_STEPS = 60_000
_SHRINK_QUERIES = 24
#: Shrinking stops after so many queries have run out of steps, since those are the slow ones.
_SHRINK_FAILURES = 8
#: Linear proofs may need cuts. Among products they make huge coefficients, whose time is not counted as steps.
_BRANCHES_A_CUT = 1_000_000
#: The work of setting up a solver, and of each line that it reads.
_SETUP_WORK, _LINE_WORK = 4000, 30


def number(value: int) -> Term:
    return str(value) if value >= 0 else f"(- {-value})"


def apply(op: str, *arguments: Term) -> Term:
    return f"({op} {' '.join(arguments)})" if arguments else op


def _joined(op: str, neutral: Term, absorbing: Term, terms: Iterable[Term]) -> Term:
    kept = [term for term in dict.fromkeys(terms) if term != neutral]
    if absorbing in kept:
        return absorbing
    return apply(op, *kept) if len(kept) > 1 else kept[0] if kept else neutral


def all_of(*terms: Term) -> Term:
    return _joined("and", "true", "false", terms)


def any_of(*terms: Term) -> Term:
    return _joined("or", "false", "true", terms)


def negated(term: Term) -> Term:
    return {"true": "false", "false": "true"}.get(term) or f"(not {term})"


def implies(premise: Term, conclusion: Term) -> Term:
    return any_of(negated(premise), conclusion)


def equal(left: Term, right: Term) -> Term:
    return "true" if left == right else f"(= {left} {right})"


def choose(condition: Term, if_true: Term, if_false: Term) -> Term:
    if condition in ("true", "false") or if_true == if_false:
        return if_false if condition == "false" else if_true
    return f"(ite {condition} {if_true} {if_false})"


def within(term: Term, low: int, high: int) -> Term:
    return f"(<= {number(low)} {term} {number(high)})"


class Formula:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._names: dict[object, str] = {}
        self._sent = self._steps = 0
        self._solver: Any = None
        self._model: Any = None
        self.is_linear = self._makes_cuts = True

    def _declared(self, key: object, declaration: str) -> str:
        if key not in self._names:
            self._names[key] = f"t{len(self._names)}"
            self._lines.append(declaration.replace("?", self._names[key]))
        return self._names[key]

    def unknown(self, key: object, arguments: Sequence[Term] = (), sort: str = "Int") -> Term:
        """An uninterpreted function of integers. The same key gives the same function."""
        name = self._declared(("unknown", key), f"(declare-fun ? ({' '.join(['Int'] * len(arguments))}) {sort})")
        return apply(name, *arguments)

    def named(self, term: Term, sort: str = "Int") -> Term:
        """A short name for a term, so that text stays linear in the size of a graph."""
        return self._declared(term, f"(define-fun ? () {sort} {term})") if " " in term else term

    def watched(self, term: Term) -> Term:
        """A name for an integer term whose `value` may be asked for."""
        name = self.unknown(("watched", term))
        self.require(equal(name, term))
        return name

    def require(self, term: Term) -> None:
        if term != "true":
            self._declared(("required", term), f"(assert {term})")

    def solve(self, *temporary: Term, steps: int = PROOF_STEPS) -> Answer:
        """Decide the formula together with `temporary`. A model stays available until another is found."""
        import z3

        if self._solver is None:
            work.spend(_SETUP_WORK)
            self._solver = z3.SimpleSolver(ctx=z3.Context())
            self._solver.set(random_seed=0, ctrl_c=False)
            if not self._makes_cuts:
                self._solver.set("arith.branch_cut_ratio", _BRANCHES_A_CUT)
        solver = self._solver
        switches = [self.unknown(("switch", term), sort="Bool") for term in temporary]
        for switch, term in zip(switches, temporary, strict=True):
            self.require(implies(switch, term))
        work.spend(_LINE_WORK * (len(self._lines) - self._sent))
        solver.from_string("\n".join(self._lines[self._sent :]))
        self._sent = len(self._lines)
        solver.set("rlimit", steps)
        answer = solver.check(*(z3.Bool(switch, solver.ctx) for switch in switches))
        if answer == z3.sat:
            self._model = solver.model()
        before, self._steps = self._steps, solver.statistics().get_key_value("rlimit count")
        work.spend(self._steps - before)
        if answer == z3.unknown and self._makes_cuts and not self.is_linear:  # start afresh
            self._solver, self._sent, self._steps, self._makes_cuts = None, 0, 0, False
        return "sat" if answer == z3.sat else "unsat" if answer == z3.unsat else "unknown"

    def value(self, name: Term) -> int:
        import z3

        return int(self._model.eval(z3.Int(name, self._model.ctx), model_completion=True).as_long())

    def shrink(self, names: Iterable[Term]) -> None:
        """Move to a model in which each of these integers in turn is close to zero."""
        names, failures = list(names), 0
        for limit in (4, 64, 1024, 1 << 14):
            bound = all_of(*(within(name, -limit, limit) for name in names))
            if self.solve(bound, steps=_SHRINK_STEPS) == "sat":
                self.require(bound)
                break
        for name in names:
            low = 0
            for _ in range(_SHRINK_QUERIES):
                high = abs(self.value(name))
                if low >= high or failures >= _SHRINK_FAILURES:
                    break
                trial = min((low + high) // 2, 4 * low + 1)
                if (answer := self.solve(within(name, -trial, trial), steps=_SHRINK_STEPS)) != "sat":
                    low, failures = trial + 1, failures + (answer == "unknown")
            self.require(equal(name, number(self.value(name))))
