"""From a checked kernel to the program of one thread."""

import math
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from tilex.ir import build, walk
from tilex.ir.devices import Device
from tilex.ir.errors import CapacityError
from tilex.ir.facts import Facts
from tilex.ir.kernel import SIMD_WIDTH, Kernel, Space
from tilex.ir.ops import Atomic, BlockIndex, Body, Dot, Expr, For, If, Load, Reduce, Scan, Stmt, Store, While
from tilex.ir.types import BOOL, I32, I64, U32, next_pow2
from tilex.lower.interface import Interface
from tilex.lower.threads import collectives, plan, products
from tilex.lower.threads.barriers import with_barriers
from tilex.lower.threads.block import Block, Step
from tilex.lower.threads.feeding import Pipeline, direct_loads, source_of
from tilex.lower.threads.machine import Machine, convert
from tilex.lower.threads.memory import Transfer, as_private, buffer_array
from tilex.lower.threads.placement import choose_layouts, space_of
from tilex.lower.threads.plan import (
    Abilities,
    Array,
    Branch,
    Code,
    Declare,
    Home,
    Loop,
    Program,
    Repeat,
    Set,
    Statement,
)
from tilex.lower.threads.prepare import Compute, largest_tile, operands_of, prepare
from tilex.lower.threads.scalars import Scalars
from tilex.lower.threads.shared import allocate, either
from tilex.lower.threads.tidy import tidy
from tilex.lower.threads.units import BLOCK, PAIR

_POOL = "shared_pool"
#: The depth of a pipeline where no hint gives one, and the most that a hint gets.
_STAGES, _MOST_STAGES = 3, 6


def plan_program(
    kernel: Kernel, fast: tuple[Expr, ...], interface: Interface, device: Device, abilities: Abilities
) -> Program:
    """`fast` are the clauses, if any, under which the kernel gets a version of its own."""
    threads = _threads(kernel, device)
    abilities = replace(abilities, reserved=abilities.reserved | {_POOL})
    if not fast:
        return _fitted(kernel, interface, threads, device, abilities)
    common = _fitted(replace(kernel, requires=(*kernel.requires, *fast)), interface, threads, device, abilities)
    taken = abilities.reserved | {array.name for array in common.shared.arrays}
    other = _fitted(kernel, interface, threads, device, replace(abilities, reserved=taken))
    applies = Machine(Facts(replace(kernel, body=())), _arguments(interface))(build.all_of(fast))
    applies = Array(abilities.version_flag, BOOL).at() if abilities.version_flag else applies
    pairs = zip(common.body, other.body, strict=False)
    head = tuple(first for first, _ in takewhile(lambda pair: pair[0] == pair[1] and pair[0].kind == "Declare", pairs))
    body = (*head, Branch(applies, common.body[len(head) :], other.body[len(head) :]))
    tables = tuple(dict.fromkeys(common.tables + other.tables))
    return Program(threads, body, either(common.shared, other.shared, _POOL), tables)


def _arguments(interface: Interface) -> dict[Expr, Expr]:
    numbers = (argument for argument in interface.kernel_arguments if argument.buffer is None)
    return {build.symbol(number.key, number.dtype): Array(number.name, number.dtype).at() for number in numbers}


def _fitted(kernel: Kernel, interface: Interface, threads: int, device: Device, abilities: Abilities) -> Program:
    facts = Facts(kernel)
    has_product = any(isinstance(expr, Dot) for expr in walk.postorder(walk.all_inputs(kernel.body)))
    most = min(kernel.stages or _STAGES, _MOST_STAGES) if has_product and abilities.matrix_unit.is_tensor_core else 1
    for stages in range(most, -1, -1):
        program = _Planner(kernel, facts, interface, threads, abilities, stages).program(device.scratch_bytes)
        if program.shared.size <= device.scratch_bytes:
            return program
    largest = sorted(program.shared.arrays, key=lambda array: -array.size)[:4]
    raise CapacityError(
        f"{kernel.name} needs {program.shared.size:,} bytes of shared memory, and {device.name} has "
        f"{device.scratch_bytes:,}: {', '.join(f'{array.name} takes {array.size:,}' for array in largest)}",
        kernel.loc,
        "use smaller tiles",
    )


def _threads(kernel: Kernel, device: Device) -> int:
    """The kernel's own count, in whole SIMD groups; else about four elements a thread."""
    if not kernel.threads:
        sums = [math.prod(e.shape) for e in walk.postorder(walk.all_inputs(kernel.body)) if isinstance(e, Dot)]
        if sums:
            return min(max(SIMD_WIDTH, min(next_pow2(max(sums)) // 16, 128), next_pow2(max(sums)) // 64), 256)
        size = next_pow2(largest_tile(kernel))
        return min(max(SIMD_WIDTH, min(size // 4, 256), size // 64), 512, device.max_threads)
    asked = math.prod(kernel.threads)
    if asked > device.max_threads:
        raise CapacityError(
            f"{kernel.name} needs {asked:,} threads in a block, and {device.name} has {device.max_threads:,}",
            kernel.loc,
            "use fewer threads",
        )
    return -(-asked // SIMD_WIDTH) * SIMD_WIDTH


class _Planner:
    def __init__(
        self, kernel: Kernel, facts: Facts, interface: Interface, threads: int, abilities: Abilities, stages: int
    ) -> None:
        """With no `stages` at all, it spends no shared memory on speed."""
        self.kernel, self.interface, self.stages, self.unit = kernel, interface, stages, abilities.matrix_unit
        self.namer = namer = interface.namer(abilities.reserved)
        self.scalars = scalars = Scalars(kernel, threads, namer)
        self.block_names = self._block_names()
        self.arrays: dict[str, Array] = {}
        for space in Space:
            for buffer in walk.used_buffers(kernel, space):
                hint = f"{interface.name}_{buffer.name}" if space is Space.CONSTANT else buffer.name
                name = interface.names[buffer.name] if space is Space.GLOBAL else namer.fresh(hint)
                self.arrays[buffer.name] = buffer_array(buffer, name, scalars)
        self.body = prepare(kernel, facts, scalars, self.unit)
        self.used = set(walk.leaves(*(expr for stmt in walk.statements(self.body) for expr in operands_of(stmt))))
        layouts = choose_layouts(self.body, kernel, scalars, abilities)
        self.block = Block(kernel, scalars, layouts, abilities, frugal=not stages)
        self.block.passed.update(_arguments(interface))
        operands = list(direct_loads(self.body, self.block, self.unit.takes))
        self.operands = {load.result for load in operands}
        shared = self._shared_operands() if stages else set()
        for load in () if self.unit.is_tensor_core else (load for load in operands if load.result not in shared):
            self.block.deferred[load.result] = load, self.arrays[load.access.buffer]
        for buffer in walk.used_buffers(kernel, Space.SCRATCH):
            uses = [op for op in walk.memory_ops(self.body) if op.access.buffer == buffer.name]
            self.arrays[buffer.name] = as_private(self.block, self.arrays[buffer.name], uses)
        for stmt in walk.statements(self.body):
            if isinstance(stmt, Compute) and isinstance(stmt.value, Dot) and self.unit.takes(stmt.value):
                self.block.paired.add(stmt.target)
        #: The loads that are made elsewhere than they stand.
        self.moved: set[Expr] = set(self.block.deferred)

    def _shared_operands(self) -> set[Expr]:
        """The sources of operands that several SIMD groups would each load, unless a product needs no barrier."""
        found = set()
        for stmt in walk.statements(self.body):
            if isinstance(stmt, Compute) and isinstance(dot := stmt.value, Dot) and self.unit.takes(dot):
                if self.operands.issuperset(map(source_of, dot.operands)):
                    continue
                *_, rows, columns = self.block.layouts[stmt.target]
                found |= {source_of(dot.left)} if columns.threads * PAIR > BLOCK else set()
                found |= {source_of(dot.right)} if rows.threads > BLOCK else set()
        return found

    def _block_names(self) -> list[str]:
        hints: dict[int, str] = {}
        roots = list(walk.all_inputs(self.kernel.body))
        for expr in (*roots, *(operand for node in walk.postorder(roots) for operand in node.operands)):
            if isinstance(expr, BlockIndex) and expr.name:
                hints.setdefault(expr.axis, expr.name)
        return [self.namer.fresh(hints.get(axis, f"block_{letter}")) for axis, letter in enumerate("xyz")]

    def program(self, capacity: int) -> Program:
        private = [Declare(array) for array in self.arrays.values() if array.home is Home.REGISTERS]
        code = (Step(tuple(private), ()), *self.scope(self.body))
        scratch = {array for array in self.arrays.values() if array.home is Home.SHARED}
        memory = allocate(code, scratch, _POOL, capacity)
        code = with_barriers(code, self.kernel, memory, self.scalars)
        code = tidy(self.in_machine_types(code), self.namer)
        used = {element.array for element in plan.elements(code)}
        memory = replace(memory, arrays=tuple(array for array in memory.arrays if array in used))
        if not memory.arrays:
            memory = plan.SharedMemory((), 0, {})
        tables = tuple(array for array in self.arrays.values() if array.home is Home.TABLE and array in used)
        return Program(self.scalars.threads, code, memory, tables)

    def in_machine_types(self, code: Code) -> Code:
        thread = Array(self.scalars.thread.var.name, I32)
        head = [Declare(thread, convert(plan.ThreadIndex(dtype=U32), I32))]
        inputs = _arguments(self.interface)
        for axis, name in enumerate(self.block_names):
            index = Array(name, I32 if self.scalars.within(build.block_index(axis), *I32.limits) else I64)
            head.append(Declare(index, convert(BlockIndex(axis, dtype=U32), index.dtype)))
            inputs[build.block_index(axis)] = index.at()
        machine = Machine(self.scalars, inputs)

        def lowered(stmt: Statement) -> Code:
            if isinstance(stmt, Step):
                return stmt.body
            stmt = plan.map_expressions(stmt, machine)
            if isinstance(stmt, Loop):
                dtype = stmt.counter.dtype
                stmt = replace(stmt, start=convert(stmt.start, dtype), step=convert(stmt.step, dtype))
                stmt = replace(stmt, stop=convert(stmt.stop, dtype))
            return (stmt,)

        return (*head, *plan.map_statements(code, lowered))

    def scope(self, body: Body, begin: Callable[[], None] = lambda: None) -> Code:
        def fill() -> None:
            begin()
            for stmt in body:
                with self.block.made_from(stmt):
                    self.statement(stmt)

        return self.block.scope(fill)

    def statement(self, stmt: Stmt) -> None:
        block, simplify = self.block, self.scalars.simplify
        match stmt:
            case Compute(target, Reduce() as reduction):
                collectives.reduce(block, target, reduction, block.layouts[space_of(stmt)])
            case Compute(target, Scan() as scan):
                collectives.scan(block, target, scan)
            case Compute(target, Dot() as dot, declares, addend):
                start = Compute(target, addend or build.const(0, dot.dtype), declares)
                if self.unit.takes(dot):
                    products.multiply_on_unit(block, target, dot, lambda: self.assign(start), self.unit)
                else:
                    products.multiply(block, target, dot, lambda: self.assign(start))
            case Compute():
                self.assign(stmt)
            case Load(result) if result not in self.moved:
                transfer = Transfer(block, stmt, self.arrays[stmt.access.buffer])
                is_staged = result in self.operands and not transfer.vector
                (transfer.load_to_shared if is_staged else transfer.load)(stmt)
            case Store():
                Transfer(block, stmt, self.arrays[stmt.access.buffer]).store(stmt)
            case Atomic(_, result):
                Transfer(block, stmt, self.arrays[stmt.access.buffer]).atomic(stmt, result in self.used)
            case For(counter, start, stop, step, body):
                pipeline = Pipeline(block, stmt, self.arrays, self.stages)
                self.moved.update(pipeline.copies)
                pipeline.fill()
                code = self.scope(body, pipeline.advance)
                block.control(Loop(counter, simplify(start), simplify(stop), simplify(step), code))
            case While(condition, body):
                block.control(Repeat(simplify(condition), self.scope(body)))
            case If(condition, then, otherwise):
                block.control(Branch(simplify(condition), self.scope(then), self.scope(otherwise)))

    def assign(self, stmt: Compute) -> None:
        block = self.block
        nest = block.nest(block.layouts[stmt.target])
        shuffles: list[Statement] = []
        value = block.value_at(stmt.value, nest, shuffles)
        held = block.hold(stmt.target)
        place = block.own(held, nest.coords)
        if stmt.declares and value == build.const(0, value.dtype):
            block.step(Declare(held.array, zeroed=True))
            return
        reads = plan.elements([*shuffles, Set(place, value)])
        if all(element == place for element in reads if element.array == held.array):
            block.step(*[Declare(held.array)] * stmt.declares, *nest.around(*shuffles, Set(place, value)))
            return
        # Elements change places, so none may be overwritten until all have been read.
        spare = block.temporary(f"{held.array.name}_next", value.dtype, held.layout)
        new = block.own(spare, nest.coords)
        block.step(Declare(spare.array), *nest.around(*shuffles, Set(new, value)), *nest.around(Set(place, new)))
