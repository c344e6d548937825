"""Fills in the launch facts that the launch file leaves out.

The guesses aim at what the kernel's author meant. None need be sound, since the checker proves the kernel under them.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from dataclasses import replace

from tilex.ir import build, walk
from tilex.ir.contract import with_known_contents
from tilex.ir.facts import Facts
from tilex.ir.kernel import Buffer, Kernel, Space
from tilex.ir.ops import Expr
from tilex.ir.spelling import format_expression
from tilex.safety.exact import idealised
from tilex.safety.infer import clauses, indices
from tilex.safety.infer.bounds import Bounds, open_limit
from tilex.safety.infer.choices import without_empty_branches
from tilex.safety.infer.clauses import warnings
from tilex.safety.infer.footprint import Footprint
from tilex.safety.infer.grid import GridReader, used_axes
from tilex.safety.infer.survey import Survey
from tilex.safety.infer.unknowns import Names, Solver, open_count, open_in, stem

__all__ = ["has_guessed_values", "infer", "warnings"]


def infer(kernel: Kernel) -> Kernel:
    """The kernel with a grid and a shape for each buffer that it accesses, and each guess noted.

    Where the grid and the global buffers are all given, no size is constrained.
    """
    shapeless = [buffer for buffer in _accessed(kernel) if buffer.shape is None]
    is_declared = kernel.grid is not None and all(buffer.space is not Space.GLOBAL for buffer in shapeless)
    if is_declared and not shapeless and not indices.steering_loads(kernel):
        return kernel
    names = Names(kernel)
    known = kernel if is_declared else _with_size_tables(kernel, names)
    draft = idealised(known)
    if not is_declared:
        draft = clauses.with_assumptions(draft, clauses.alignment_clauses(Survey(draft)))
    if draft.grid is None:
        draft = _with_grid(draft)
    draft = _with_unknowns_chosen(draft, names)
    draft = replace(draft, assumes=tuple(clauses.with_grid_named(clause, draft) for clause in draft.assumes))
    shaped = _with_shapes(draft, deepcopy(names), is_declared)
    if multiples := clauses.divisibilities(shaped.assumes[len(draft.assumes) :]):  # they make the extents plainer
        draft = _with_shapes(replace(draft, assumes=(*draft.assumes, *multiples)), names, is_declared)
    else:
        draft = shaped
    notes = _notes(kernel, draft)
    if not notes and draft.assumes == kernel.assumes:
        return kernel
    return replace(draft, body=known.body, caps=kernel.caps, inferred=(*kernel.inferred, *notes))


def has_guessed_values(kernel: Kernel, buffer: Buffer) -> bool:
    return any(note.startswith(f"the elements of {buffer.name} are in ") for note in kernel.inferred)


def _accessed(kernel: Kernel) -> list[Buffer]:
    return [buffer for space in Space for buffer in walk.used_buffers(kernel, space)]


def _with_buffers(kernel: Kernel, buffers: Iterable[Buffer]) -> Kernel:
    changed = {buffer.name: buffer for buffer in buffers}
    for buffer in kernel.buffers.values():
        if (twin := changed.get(buffer.same_as or "")) and buffer.shape is None:
            changed[buffer.name] = replace(buffer, shape=twin.shape, strides=twin.strides)
    return replace(
        kernel,
        params=tuple(changed.get(item.name, item) for item in kernel.params),
        locals=tuple(changed.get(item.name, item) for item in kernel.locals),
    )


def _with_size_tables(kernel: Kernel, names: Names) -> Kernel:
    """Give a name to each size that the kernel reads from a buffer."""
    tables = [
        replace(
            kernel.buffers[name],
            shape=(build.const(length),),
            contents=tuple(names.fresh(f"{stem(name)}_{k}") for k in range(length)),
        )
        for name, length in indices.size_tables(kernel).items()
    ]
    return without_empty_branches(with_known_contents(_with_buffers(kernel, tables))) if tables else kernel


def _with_grid(kernel: Kernel) -> Kernel:
    """A count from the guards for each axis, or one left open."""
    survey = Survey(kernel)
    reader = GridReader(Bounds(survey))
    axes = used_axes(survey.nodes)
    grid: list[Expr] = [build.ONE] * (max(axes, default=0) + 1)
    for axis in axes:
        count = reader.count(axis)
        if count is None or survey.nonnegative(-count):
            grid[axis] = build.mul(open_count(axis), survey.facts.expr(reader.granule(axis)))
        else:
            grid[axis] = survey.facts.expr(count)
    counted = set(walk.symbols(grid))
    hopes = [clause for clause in reader.clauses if counted.issuperset(walk.symbols([clause]))]
    return clauses.with_assumptions(replace(kernel, grid=tuple(grid)), hopes)


def _with_unknowns_chosen(kernel: Kernel, names: Names) -> Kernel:
    """Settle the open counts of the grid, and the facts about loaded indices."""
    sources = [
        kernel.buffers[name] for name in dict.fromkeys(op.access.buffer for op in indices.steering_loads(kernel))
    ]
    if not sources and not open_in(*kernel.blocks):
        return kernel
    survey = Survey(kernel)
    bounds = Bounds(survey)
    footprints = [Footprint(buffer, bounds) for buffer in _accessed(kernel)]
    solver = Solver(survey, footprints, names)
    solver.solve()
    bounds = Bounds(survey)
    for site in survey.sites:
        for index in site.indices:
            bounds.lower(index, site.guards)
    changed = []
    for buffer in sources:
        high = solver.values.get(open_limit(buffer))
        if high is None and buffer.name in bounds.hoped_nonnegative:
            high = indices.guarded_limit(buffer, bounds)
        if high is not None and not open_in(high := solver.resolved(high)):
            covers_type = not buffer.dtype.is_signed and (build.int_of(high) or 0) > buffer.dtype.limits[1]
            buffer = buffer if covers_type else replace(buffer, values=indices.values_up_to(high, buffer, survey))
        changed.append(indices.with_order(buffer, survey))
    grid = tuple(survey.facts.simplify(solver.resolved(count)) if open_in(count) else count for count in kernel.blocks)
    return replace(_with_buffers(kernel, changed), grid=grid)


def _with_shapes(kernel: Kernel, names: Names, is_declared: bool) -> Kernel:
    if all(buffer.shape is not None for buffer in _accessed(kernel)) and is_declared:
        return kernel
    survey = Survey(kernel)
    bounds, expr = Bounds(survey), survey.facts.expr
    shaped, hopes = [], []
    for buffer in _accessed(kernel):
        footprint = Footprint(buffer, bounds)
        if buffer.shape is None:
            found = footprint.shape()
            if found is None or open_in(*map(expr, found[0])) or any(survey.nonnegative(-n) for n in found[0]):
                shaped.append(replace(buffer, shape=(names.fresh(f"{stem(buffer.name)}_size"),)))
                continue
            extents, strides = found
            shaped.append(
                replace(buffer, shape=tuple(map(expr, extents)), strides=tuple(map(expr, strides or ())) or None)
            )
        elif not is_declared:
            footprint.require_fit()
        hopes += clauses.without_rooms(footprint.clauses, kernel)
    kernel = _with_buffers(kernel, shaped)
    if any(buffer.space is Space.SCRATCH for buffer in shaped):
        hopes += clauses.scratch_clauses(kernel, Facts(kernel))
    if is_declared:
        return kernel
    hopes += [*clauses.sign_clauses(kernel, survey), *clauses.capacity_clauses(survey)]
    hopes += clauses.least_size_clauses(bounds)
    return clauses.with_assumptions(kernel, [hope for hope in hopes if not open_in(hope)])


def _listed(sizes: Sequence[Expr]) -> str:
    return f"[{', '.join(map(format_expression, sizes))}]"


def _notes(given: Kernel, filled: Kernel) -> list[str]:
    """In words, the facts that `filled` has and `given` lacks."""
    notes = [f"grid = {_listed(filled.blocks)}"] if given.grid is None else []
    for name, buffer in filled.buffers.items():
        before = given.buffers[name]
        if before.contents is None and buffer.contents is not None:
            notes.append(f"{name} holds {_listed(buffer.contents)}")
        elif before.shape is None and buffer.shape is not None:
            strides = f" with strides {_listed(buffer.strides)}" if buffer.strides else ""
            notes.append(f"{name} is {buffer.dtype}{_listed(buffer.shape)}{strides}")
        if before.values is None and buffer.values is not None:
            skips = "".join(f" or {skip}" for skip in buffer.values.skips)
            notes.append(f"the elements of {name} are in 0..{format_expression(buffer.values.high)}{skips}")
        if buffer.unique and not before.unique:
            notes.append(f"the elements of {name} are distinct")
        if buffer.sorted and not before.sorted:
            notes.append(f"the elements of {name} ascend")
    return notes
