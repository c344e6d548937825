"""Checks that a kernel is well formed. Expressions were checked as they were built; this checks statements."""

from tilex.ir import build, ops, walk
from tilex.ir.errors import InputError
from tilex.ir.kernel import Kernel, Model, Space
from tilex.ir.ops import ATOMIC, Atomic, Barrier, Body, Claim, Expr, For, If, Load, Stmt, Store, Var, While
from tilex.ir.types import BOOL, INDEX, DType, Shape


def validate(kernel: Kernel) -> None:
    """Raise `InputError` at the first statement that breaks a rule of the IR."""
    _Validator(kernel).body(kernel.body, ())


class _Validator:
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.defined: set[Expr] = set()
        #: Each expression seen, and the variables in scope, with the depth of the block that they are good in.
        self.visible: dict[Expr, int] = {}
        self.scopes: list[list[Expr]] = []

    def body(
        self, body: Body, variables: tuple[Var, ...], yields: tuple[Expr, ...] = (), owner: Stmt | None = None
    ) -> None:
        self.scopes.append([])
        for variable in variables:
            self.define(variable, owner)
        for stmt in body:
            self.statement(stmt)
            for result in walk.results(stmt):
                self.define(result, stmt)
        self.use(yields, owner)
        for expr in self.scopes.pop():
            del self.visible[expr]

    def define(self, var: Var, stmt: Stmt | None) -> None:
        _require(var not in self.defined, stmt, f"{var.name or 'a variable'} is defined twice")
        self.defined.add(var)
        self.note(var, len(self.scopes) - 1)

    def note(self, expr: Expr, depth: int) -> None:
        self.visible[expr] = depth
        self.scopes[depth].append(expr)

    def use(self, roots: tuple[Expr, ...], stmt: Stmt | None) -> None:
        for expr in walk.postorder(roots, self.visible):
            _require(not isinstance(expr, Var), stmt, f"{expr.name or 'a variable'} is used where it is not defined")
            self.note(expr, max((self.visible[operand] for operand in expr.operands), default=0))

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case Load() | Store() | Atomic():
                self.use(walk.inputs(stmt), stmt)
                self.memory_op(stmt)
            case Barrier() | Claim():
                self.use(walk.inputs(stmt), stmt)
                _require(all(item.dtype is BOOL for item in walk.inputs(stmt)), stmt, "a condition must be bool")
            case If(condition, then, otherwise, merges):
                self.use((condition,), stmt)
                _expect(condition, BOOL, (), stmt, "the condition of a branch")
                self.body(then, (), tuple(merge.if_true for merge in merges), stmt)
                self.body(otherwise, (), tuple(merge.if_false for merge in merges), stmt)
                for merge in merges:
                    for value in (merge.if_true, merge.if_false):
                        _expect(value, merge.result.dtype, merge.result.shape, stmt, merge.result.name or "a value")
            case For() | While():
                self.loop(stmt)
            case ops.Sync():
                self.use(walk.inputs(stmt), stmt)
                self.sync(stmt)

    def sync(self, sync: ops.Sync) -> None:
        _require(self.kernel.model is Model.PIPES, sync, 'sync needs model="pipes"')
        _require(sync.op in ops.SYNC, sync, f"there is no sync operation {sync.op}")
        pipes = {pipe.replace("ALL", "S") if sync.op == "drain" else pipe for pipe in (sync.source, sync.target)}
        _require(pipes.issubset(ops.BLOCK_PIPES), sync, f"the pipes are {', '.join(ops.PIPES)}")
        _require(bool(sync.result) == (sync.op in ("alloc", "dequeue")), sync, "alloc and dequeue have a result")
        for value in (sync.value, *walk.results(sync)):
            _expect(value, INDEX, (), sync, "a flag or a tensor's row")
        if sync.op in ops.QUEUE_OPS:
            queue = self.kernel.buffers.get(sync.queue)
            rows = queue and queue.space is Space.SCRATCH and queue.shape and build.int_of(queue.shape[0])
            _require(bool(rows), sync, f"{sync.queue} is no scratch buffer with a fixed number of rows")

    def loop(self, loop: For | While) -> None:
        self.use(tuple(item.init for item in loop.carried), loop)
        if isinstance(loop, For):
            self.use((loop.start, loop.stop, loop.step), loop)
            for limit in (loop.counter, loop.start, loop.stop, loop.step):
                _expect(limit, INDEX, (), loop, "a loop's range")
            step = build.int_of(loop.step)
            _require(step is None or step > 0, loop, "a loop's step must be positive")
        else:
            _expect(loop.condition, BOOL, (), loop, "the condition of a loop")
            inner = walk.defined_in(loop.body)
            _require(not walk.depends_on(loop.condition, inner), loop, "the condition uses a value of the loop's body")
        tests = (loop.condition,) if isinstance(loop, While) else ()
        self.body(loop.body, walk.loop_variables(loop), (*tests, *(item.next for item in loop.carried)), loop)
        for item in loop.carried:
            for value in (item.init, item.next, item.result):
                _expect(value, item.var.dtype, item.var.shape, loop, item.var.name or "a carried value")

    def memory_op(self, op: walk.MemoryOp) -> None:
        access = op.access
        buffer = self.kernel.buffers.get(access.buffer)
        if buffer is None:
            raise InputError(f"there is no buffer {access.buffer}", op.loc)
        rank = 1 if access.flat else len(buffer.shape or ())
        _require(len(access.index) == rank, op, f"{buffer.name} takes {rank} indices, not {len(access.index)}")
        _require(access.flat or access.dtype is buffer.dtype, op, f"{buffer.name} holds {buffer.dtype}")
        _require(isinstance(op, Load) or buffer.space is not Space.CONSTANT, op, f"{buffer.name} is read-only")
        _require(not isinstance(op, Atomic) or op.op in ATOMIC, op, "there is no such atomic operation")
        _require(access.pipe in ops.BLOCK_PIPES, op, f"there is no pipe {access.pipe}")
        value = op.fill if isinstance(op, Load) else op.value
        operands = [*((index, INDEX) for index in access.index), (access.mask, BOOL), (value, access.dtype)]
        for operand, dtype in operands:
            fits = len(operand.shape) in (0, len(access.shape)) and all(
                n in (1, wanted) for n, wanted in zip(operand.shape, access.shape, strict=False)
            )
            _expect(operand, dtype, operand.shape if fits else access.shape, op, f"an operand for {buffer.name}")
        for result in walk.results(op):
            _expect(result, access.dtype, access.shape, op, "the result")


def _require(holds: bool, stmt: Stmt | None, message: str) -> None:
    if not holds:
        raise InputError(message, stmt.loc if stmt else None)


def _expect(value: Expr, dtype: DType, shape: Shape, stmt: Stmt, what: str) -> None:
    if (value.dtype, value.shape) != (dtype, shape):
        raise InputError(f"{what} is {value.dtype}{list(value.shape) or ''}, not {dtype}{list(shape) or ''}", stmt.loc)
