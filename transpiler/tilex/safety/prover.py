"""Decides conditions at a place in a kernel: by lane maps and the normaliser where they suffice, else by z3."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from tilex.ir import build, walk
from tilex.ir.errors import Loc
from tilex.ir.facts import Facts
from tilex.ir.kernel import Kernel
from tilex.ir.ops import Atomic, Binary, Compare, Expr, For, Reduce, Select, Store, While
from tilex.ir.poly import Poly
from tilex.ir.ranges import Ranges
from tilex.ir.types import INDEX
from tilex.safety import smt
from tilex.safety.cells import Limit, candidate_limits
from tilex.safety.choices import Choices
from tilex.safety.conflicts import Conflicts
from tilex.safety.encoding import Encoder, Instance
from tilex.safety.invariants import candidate_invariants
from tilex.safety.lanes import Lanes
from tilex.safety.launches import Launches, Sizes
from tilex.safety.sites import GRID_AXES, Frames, Program, Site
from tilex.safety.smt import Term
from tilex.safety.verdict import Kind

FIRST, SECOND = Instance("first"), Instance("second")
#: States a fault to an encoder, and returns the integers that a witness should show.
Question = Callable[[Encoder], Mapping[str, list[Term]]]
_MAX_CASE_DEPTH = 3
#: With more sizes than this, the solver is slow to find a model unless it is told where to look.
_FEW_SIZES = 8
_SMALL_SIZES = (1, 2, 33, 300)
_FIRST_STEPS, _HASTY_STEPS = smt.PROOF_STEPS // 30, smt.PROOF_STEPS // 10
#: Once undecided questions have taken so many steps, the rest are asked in haste, and guesses only together.
_PATIENCE = 3 * smt.PROOF_STEPS
_Guess = TypeVar("_Guess")
_ORDERINGS = ("lt", "le", "gt", "ge")


@dataclass(frozen=True)
class Scenario:
    """A launch that may show a fault. With no `blocks`, the whole grid runs."""

    sizes: Sizes
    blocks: tuple[tuple[int, ...], ...] = ()
    #: Elements of integer inputs, by buffer and offset.
    inputs: Mapping[str, Mapping[int, int]] = field(default_factory=dict)
    details: Mapping[str, list[int]] = field(default_factory=dict)


class Doubt:
    """A question that was not answered with "never". `found` says whether the solver has a model of it."""

    def __init__(self, prover: "Prover", question: Question, steps: int, wraps: bool = True) -> None:
        self._prover, self.question = prover, question
        self.encoder = encoder = Encoder(prover.program, prover.facts, prover.invariants, prover.limits, wraps)
        formula = encoder.formula
        self._details = {key: [formula.watched(t) for t in terms] for key, terms in question(encoder).items()}
        # Most proofs need only the clauses on the sizes that the question names, and the rest slow the solver down.
        self._require(prover.launches.conditions_on(encoder.symbols.keys()))
        answer = formula.solve(steps=_FIRST_STEPS)
        self.refuted, self.found = answer == "unsat", False
        if self.refuted:
            return
        self._require(prover.launches.conditions)
        is_hard = answer == "unknown" and steps > _HASTY_STEPS
        self.found = self._found_in_least_launch() or (is_hard and self._found_at_small_sizes(stays=False))
        if self.found:
            return
        # Caps are products, which slow the solver down, and most proofs need none.
        answer = "sat" if encoder.may_wrap and prover.kernel.caps else formula.solve(steps=steps)
        if answer != "unsat" and prover.kernel.caps:
            self._require(prover.kernel.caps)
            answer = formula.solve(steps=steps)
        self.refuted, self.found = answer == "unsat", answer == "sat"

    def _require(self, clauses: Iterable[Expr]) -> None:
        encoder, was_exact = self.encoder, self.encoder.exact
        for clause in clauses:
            encoder.formula.require(encoder.term(clause, (), FIRST))
        encoder.exact = was_exact  # a scenario's sizes are checked against the clauses by evaluation

    def _found_at(self, sizes: Sizes, stays: bool = True) -> bool:
        """With its sizes fixed a question is linear, and quick. `stays` keeps them so, if it has a model."""
        formula, symbols = self.encoder.formula, self.encoder.symbols
        pinned = smt.all_of(*(smt.equal(name, smt.number(int(sizes[key]))) for key, name in symbols.items()))
        if (found := formula.solve(pinned, steps=smt.PROOF_STEPS // 20) == "sat") and stays:
            formula.require(pinned)
        return found

    def _found_in_least_launch(self) -> bool:
        launches = self._prover.launches
        return len(launches.symbols) > _FEW_SIZES and launches.least is not None and self._found_at(launches.least)

    def _found_at_small_sizes(self, stays: bool = True) -> bool:
        return any(self._found_at(sizes, stays) for sizes in self._prover.launches.examples(_SMALL_SIZES, tries=2))

    def values(self, key: str) -> list[int]:
        """Some of the question's details, in the model that was found."""
        return [self.encoder.formula.value(name) for name in self._details[key]]

    @cached_property
    def scenario(self) -> Scenario | None:
        if not (self.found or self._found_at_small_sizes()):
            return None
        encoder, formula = self.encoder, self.encoder.formula
        formula.shrink([*encoder.symbols.values(), *encoder.positions, *(read.value for read in encoder.reads[:8])])
        inputs: dict[str, dict[int, int]] = {}
        for read in encoder.reads:
            inputs.setdefault(read.buffer.name, {})[formula.value(read.offset)] = formula.value(read.value)
        details = {key: self.values(key) for key in self._details}
        blocks = [tuple(details.pop(key)) for key in ("block", "other block") if key in details]
        sizes = self._prover.launches.completed({key: formula.value(name) for key, name in encoder.symbols.items()})
        return Scenario(sizes, tuple(dict.fromkeys(blocks)), inputs, details)

    @cached_property
    def needs_wrap(self) -> bool:
        """Whether the fault would be gone if machine integers did not wrap."""
        return self.encoder.may_wrap and Doubt(self._prover, self.question, smt.PROOF_STEPS, wraps=False).refuted


@dataclass(frozen=True)
class Suspect:
    """An obligation that was not proved. `fault` says what may happen, as a clause."""

    kind: Kind
    site: Site
    fault: str
    doubt: Doubt
    other: Loc | None = None


def block_of(encoder: Encoder, instance: Instance) -> list[Term]:
    return [encoder.position(instance, axis) for axis in GRID_AXES]


class Prover:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.program = Program(kernel)
        self.facts = Facts(kernel)
        self.lanes = Lanes()
        #: What the solver may spend on one question.
        self.steps = smt.PROOF_STEPS
        self.launches = Launches(kernel, self.facts)
        #: What is known of each running integer, in terms of its loop's variables.
        self.invariants: dict[Expr, list[Expr]] = {}
        #: What is known of the integers in each scratch buffer that has been studied.
        self.limits: dict[str, list[Limit]] = {}
        self.conflicts = Conflicts(kernel)
        #: Whether no two elements of a strided buffer share an address, by its name.
        self.distinct_layouts: dict[str, bool] = {}
        #: The accesses, up to a constant, of which one was found to leave an axis. The rest are not asked about.
        self.unsplit: set[Hashable] = set()
        self._choices = Choices(self.facts)
        self._studied: set[Site] = set()
        self._inductions = self._wasted = 0
        self._local: dict[tuple[Compare, ...], Facts] = {}
        self._ranges: dict[tuple[Compare, ...], Ranges] = {}
        self._answers: dict[tuple[Frames, Expr, Expr], Doubt | None] = {}

    def narrowed(self, path: Kernel) -> "Prover":
        """A prover for a part of the kernel, whose witnesses give all the sizes of the whole."""
        part = Prover(path)
        part.launches.symbols = self.launches.symbols
        return part

    def facts_at(self, frames: Frames, given: Expr = build.TRUE) -> Facts:
        """The facts inside `frames`, for the elements where the pointwise tile `given` holds."""
        key = comparisons(frames, given)
        if key not in self._local:
            self._local[key] = self.facts.assuming(build.all_of(key))
        return self._local[key]

    def ranges_at(self, frames: Frames, given: Expr) -> Ranges:
        """The same for polynomials of `facts` that have been made already. Orderings need no new normal forms."""
        known = comparisons(frames, given)
        if all(test.op in _ORDERINGS for test in known):
            return self._ranges_under(known)
        return self.facts_at(frames, given).ranges

    def _ranges_under(self, known: tuple[Compare, ...]) -> Ranges:
        slacks, ranges = [self.facts.slack(test) for test in known if test.op in _ORDERINGS], self.facts.ranges
        if not slacks:
            return ranges
        if known not in self._ranges or len(ranges.definitions) > len(self._ranges[known].definitions):
            self._ranges[known] = ranges.copy()
            for slack in slacks:
                self._ranges[known].assume(slack)
        return self._ranges[known]

    def plainly_holds(self, frames: Frames, goal: Expr, given: Expr = build.TRUE, depth: int = 0) -> bool:
        """Whether `given` implies `goal` for every element, without the solver. Both are pointwise."""
        known = {part for holds in (given, *(f.condition for f in frames)) for part in build.conjuncts(holds)}
        if build.FALSE in known:
            return True
        return all(part in known or self._plain_part(frames, part, given, depth) for part in build.conjuncts(goal))

    def _plain_part(self, frames: Frames, goal: Expr, given: Expr, depth: int) -> bool:
        if (lanes := self.lanes.value(goal)) is not None and (lanes | ~self.lanes.possible(given)).all():
            return True
        if isinstance(goal, Compare):
            return goal.left.dtype is INDEX and (
                self._compares(frames, goal, given) or self._by_cases(frames, goal, given)
            )
        if depth >= _MAX_CASE_DEPTH:
            return False

        def holds_if(case: Expr, rest: Expr) -> bool:
            return self.plainly_holds(frames, rest, build.and_(given, case), depth + 1)

        match goal:
            case Binary("or", left, right):
                return holds_if(build.not_(left), right) or holds_if(build.not_(right), left)
            case Select(condition, if_true, if_false):
                return holds_if(condition, if_true) and holds_if(build.not_(condition), if_false)
            case Reduce("and", inner):
                return self.plainly_holds(frames, self.facts.pointwise(inner), build.TRUE, depth + 1)
        return False

    def _compares(self, frames: Frames, goal: Compare, given: Expr) -> bool:
        """First with the normal forms that hold everywhere, since working them out anew for a mask is slow."""
        known, facts = comparisons(frames, given), self.facts
        if known and goal.op in _ORDERINGS:
            slack = facts.slack(goal)
            slacks = [facts.slack(test) for test in known if test.op in _ORDERINGS]
            if any(facts.ranges.bounds(slack - other)[0] >= 0 for other in (Poly(0), *slacks)):
                return True
            if facts.simplify(goal) in known or self._ranges_under(known).nonnegative(slack):
                return True
            if (parted := self.in_digits(slack, known)) != slack and self._ranges_under(known).nonnegative(parted):
                return True
        elif known and facts.proves(goal):
            return True
        return self.facts_at(frames, given).proves(goal)

    def _by_cases(self, frames: Frames, goal: Compare, given: Expr) -> bool:
        if not self._choices.suit(goal):
            return False
        loops = (loop for frame in frames if isinstance(loop := frame.owner.stmt, For))
        ends = (
            end for loop in loops for end in (build.ge(loop.counter, loop.start), build.lt(loop.counter, loop.stop))
        )
        return self._choices.prove(comparisons(frames, build.all_of([given, *ends])), goal)

    def in_digits(self, poly: Poly, known: tuple[Compare, ...]) -> Poly:
        """With `d * (i // d) + i % d` for each `i` whose remainder by a size the tests speak of."""
        for node in walk.postorder(known):
            if isinstance(node, Binary) and node.op == "mod" and node.left in poly.atoms:
                size = self.facts.poly(node.right)
                if size.constant is None and self.facts.ranges.nonnegative(size - 1):
                    factor, rest = poly.divide((node.left,))
                    quotient = self.facts.poly(build.floordiv(node.left, node.right))
                    poly = factor * (size * quotient + self.facts.poly(node)) + rest
        return poly

    def doubt(self, frames: Frames, goal: Expr, given: Expr = build.TRUE, shown: Expr | None = None) -> Doubt | None:
        """None if `given` implies `goal` for every element. A witness has the value of `shown` as its index."""
        key = frames, goal, given
        if key not in self._answers:
            plain = self.plainly_holds(frames, self.facts.pointwise(goal), self.facts.pointwise(given))
            self._answers[key] = None if plain else self.ask(_violation(frames, goal, given, shown))
        return self._answers[key]

    def ask(self, question: Question, is_hasty: bool = False) -> Doubt | None:
        """None if what the question states never happens."""
        steps = min(self.steps, _HASTY_STEPS) if is_hasty or self._wasted >= _PATIENCE else self.steps
        doubt = Doubt(self, question, steps)
        while not doubt.refuted and self._learn(doubt.encoder):
            doubt = Doubt(self, question, steps)
        self._wasted += 0 if doubt.refuted or doubt.found else steps
        return None if doubt.refuted else doubt

    def _learn(self, encoder: Encoder) -> bool:
        """Study the loops that a question met, or else the scratch, and say whether there was any left to."""
        loops = [loop for loop in encoder.loops if loop not in self._studied]
        for loop in loops:
            self._study(loop)
        # What is learnt inside another induction would rest on that one's guesses.
        cells = [] if loops or self._inductions else [name for name in encoder.cells if name not in self.limits]
        for name in cells:
            self._study_cells(name)
        return bool(loops or cells)

    def _study_cells(self, name: str) -> None:
        """Keep the largest set of limits that every store respects if every load does."""
        writes = [(s, s.stmt) for s in self.program.sites if isinstance(s.stmt, Store | Atomic)]
        writes = [(site, op) for site, op in writes if op.access.buffer == name]
        kept = candidate_limits(self.kernel)
        self._inductions += 1
        while kept != self.limits.get(name):
            self.limits[name], studied = kept, set(self._studied)
            for site, op in writes:
                goals = {limit: build.implies(op.access.mask, limit.holds_of(op.value)) for limit in kept}
                kept = self._proved(site.frames, goals)
            for loop in self._studied - studied:
                self._forget(loop)
        self._inductions -= 1

    def _study(self, site: Site) -> None:
        """Keep the largest set of candidates that hold at the start and that each trip preserves."""
        loop = site.stmt
        if site in self._studied or not isinstance(loop, For | While):
            return
        self._studied.add(site)
        self._inductions += 1
        for frame in site.frames:
            self._study(frame.owner)
        starts = walk.Rewriter(replacements={item.var: item.init for item in loop.carried})
        nexts = walk.Rewriter(replacements={item.var: item.next for item in loop.carried})
        if isinstance(loop, For):
            starts.done[loop.counter], nexts.done[loop.counter] = loop.start, build.add(loop.counter, loop.step)
        kept = self._proved(site.frames, {pair: starts(pair[1]) for pair in candidate_invariants(loop)})
        inside = (*site.frames, *self.program.inside[site])
        while True:
            for item in loop.carried:
                self.invariants[item.var] = [fact for var, fact in kept if var == item.var]
            studied = set(self._studied)
            preserved = self._proved(inside, {pair: nexts(pair[1]) for pair in kept})
            if len(preserved) == len(kept):
                self._inductions -= 1
                return
            kept = preserved
            for inner in self._studied - studied:  # what they learnt may rest on a candidate now dropped
                self._forget(inner)

    def _proved(self, frames: Frames, goals: Mapping[_Guess, Expr]) -> list[_Guess]:
        """Those whose goals hold. Asked together, one proof serves for all, and one model rules out several."""
        left = list(goals)
        while len(left) > 1:
            doubt = self.ask(_any_violation(frames, [goals[guess] for guess in left]), is_hasty=True)
            if doubt is None:
                return left
            if not doubt.found:
                break
            left = [guess for guess, is_broken in zip(left, doubt.values("broken"), strict=True) if not is_broken]
        singly = (guess for guess in left if len(left) == 1 or self._wasted < _PATIENCE)
        return [guess for guess in singly if self.ask(_violation(frames, goals[guess])) is None]

    def _forget(self, site: Site) -> None:
        self._studied.discard(site)
        for var in walk.loop_variables(site.stmt):
            self.invariants.pop(var, None)


def comparisons(frames: Frames, given: Expr) -> tuple[Compare, ...]:
    parts = (part for holds in (*(f.condition for f in frames), given) for part in build.conjuncts(holds))
    return tuple(part for part in parts if isinstance(part, Compare) and part.left.dtype is INDEX)


def _violation(frames: Frames, goal: Expr, given: Expr = build.TRUE, shown: Expr | None = None) -> Question:
    def question(encoder: Encoder) -> dict[str, list[Term]]:
        coords = encoder.element(build.common_shape(goal.shape, given.shape, shown.shape if shown else ()))
        encoder.formula.require(encoder.reached(frames, FIRST))
        encoder.formula.require(encoder.term(given, coords, FIRST))
        encoder.formula.require(smt.negated(encoder.term(goal, coords, FIRST)))
        index = {"index": [encoder.term(shown, coords, FIRST)]} if shown else {}
        return {"block": block_of(encoder, FIRST), "element": list(coords), **index}

    return question


def _any_violation(frames: Frames, goals: list[Expr]) -> Question:
    def question(encoder: Encoder) -> dict[str, list[Term]]:
        coords = {shape: encoder.element(shape) for shape in dict.fromkeys(goal.shape for goal in goals)}
        encoder.formula.require(encoder.reached(frames, FIRST))
        broken = [smt.negated(encoder.term(goal, coords[goal.shape], FIRST)) for goal in goals]
        encoder.formula.require(smt.any_of(*broken))
        return {"broken": [smt.choose(term, "1", "0") for term in broken]}

    return question
