"""The kernel's own function: its buffers, its tensors and its statements."""

from dataclasses import dataclass, replace

from tilex.ir import build
from tilex.ir.ops import Expr
from tilex.ir.origins import stamped
from tilex.ir.schedule import Namer
from tilex.ir.types import BOOL, I64, U8, U32, U64, DType
from tilex.lower.ascendc.instructions import Instructions
from tilex.lower.ascendc.lines import Block, Buffer, Call, For, Line, Set, braced, call
from tilex.lower.ascendc.matrices import Matrices
from tilex.lower.ascendc.spelling import SUM, Speller, type_name
from tilex.lower.interface import Interface
from tilex.lower.pipes import plan
from tilex.lower.pipes.cores import Plan, Side
from tilex.lower.pipes.plan import BLOCK, Step, Steps, Storage, Tile
from tilex.lower.pipes.storage import Slot
from tilex.lower.pipes.sync import add_handovers, synchronised

#: A kernel has at most 64 buffers, and its queues take up to 16. Slots past these share a buffer a position.
_MOST_PLAIN_BUFFERS = 44
#: The mode of a flag between a cube core and its vector cores.
_PAIR_MODE = 2
_STEMS = {"VECIN": "in", "VECOUT": "out", "VECCALC": "calc"}


@dataclass(frozen=True)
class Global:
    """`count` is 0 if it has no stated length."""

    name: str
    type: str
    pointer: str
    count: int = 0


@dataclass(frozen=True)
class Local:
    """`count` is 0 if it has the whole buffer."""

    name: str
    type: str
    buffer: str
    count: int = 0
    start: int = 0


class Device:
    """What the cores share, and a `Core` for each kind that has work."""

    def __init__(self, planned: Plan, interface: Interface, namer: Namer, workspace: str) -> None:
        self.namer, self._pointers = namer, interface.names
        # Unsigned sizes are made signed once, since index arithmetic goes below zero.
        unsigned = [item for item in interface.kernel_arguments if not item.buffer and item.dtype in (U32, U64)]
        signed = [replace(item, name=namer.fresh(f"{item.name}_s"), dtype=I64) for item in unsigned]
        self.spell = Speller({argument.key: argument for argument in (*interface.all_arguments, *signed)})
        self.lines = [Set(f"const int64_t {new.name}", old.name) for old, new in zip(unsigned, signed, strict=True)]
        self.globals: dict[tuple[str, DType], Global] = {}
        for channel in planned.channels:
            start = f"({workspace} + GetBlockIdx() * {planned.share}{f' + {channel.start}' * bool(channel.start)})"
            tensor = Global(channel.name, type_name(channel.dtype), start, channel.count)
            self.globals[channel.name, channel.dtype] = tensor
        add_handovers(planned.cube.memory)
        steps = synchronised(planned.vector.steps, planned.vector.memory, planned.kernel, planned.cores)
        sides = {"AIC": planned.cube, "AIV": replace(planned.vector, steps=steps)}
        self.cores = {kind: Core(self, side) for kind, side in sides.items() if side.steps}
        self.cores = self.cores or {"AIV": Core(self, planned.vector)}

    def tensor(self, buffer: str, dtype: DType, offset: Expr = build.ZERO) -> str:
        if (buffer, dtype) not in self.globals:
            pointer = self._pointers[buffer]
            self.globals[buffer, dtype] = Global(
                self.namer.fresh(f"{pointer}_gm"), type_name(U8 if dtype is BOOL else dtype), pointer
            )
        return self.globals[buffer, dtype].name + ("" if offset == build.ZERO else f"[{self.spell(offset)}]")


class Core:
    def __init__(self, device: Device, side: Side) -> None:
        self._memory, self._namer, self._global, self.spell = side.memory, device.namer, device.tensor, device.spell
        self._instructions = Instructions(self.spell, self._tensor, self._namer.fresh("c"))
        self.buffers: list[Buffer] = []
        self.locals: dict[tuple[Slot, DType, str], Local] = {}
        self._homes: dict[Slot, tuple[Buffer, int | None]] = {}
        self._streamed: dict[Storage, str] = {}
        self._matrices = Matrices(self.spell, self._namer, self._tensor, self._global)
        self._place_slots(side.memory.slots)
        self.lines = self._block(side.steps)

    def _place_slots(self, slots: list[Slot]) -> None:
        shared: dict[str, Buffer] = {}
        for slot in sorted(slots, key=lambda slot: (not slot.buffers, slot.position)):
            is_surplus = not slot.buffers and sum(not item.count for item in self.buffers) >= _MOST_PLAIN_BUFFERS
            if not (is_surplus and slot.position in shared):
                name = self._namer.fresh(
                    f"{_STEMS.get(slot.position, slot.position.lower())}_{'queue' if slot.buffers else 'buf'}"
                )
                self.buffers.append(Buffer(name, slot.position, slot.buffers, 0))
            buffer = shared.setdefault(slot.position, self.buffers[-1]) if is_surplus else self.buffers[-1]
            self._homes[slot] = buffer, buffer.size if is_surplus else None
            buffer.size += slot.size

    def _name(self, storage: Storage) -> str:
        slot = self._memory.slot_of[storage]
        if slot.buffers:
            return self._streamed[storage]
        key = slot, storage.dtype, storage.label
        if key not in self.locals:
            (buffer, start), name = (
                self._homes[slot],
                self._namer.fresh(storage.label or ("mask" if self._memory.lives[storage].is_mask else "t")),
            )
            count = 0 if start is None else slot.size // storage.dtype.size
            self.locals[key] = Local(name, type_name(storage.dtype), buffer.name, count, start or 0)
        return self.locals[key].name

    def _tensor(self, tile: Tile) -> str:
        text = self._name(tile.storage)
        text += "" if tile.dtype is tile.storage.dtype else f".ReinterpretCast<{type_name(tile.dtype)}>()"
        return text if tile.offset == build.ZERO else f"{text}[{self.spell(tile.offset)}]"

    def _block(self, steps: Steps) -> list[Line]:
        return [line for step in steps for line in stamped(self._lines(step), step)]

    def _lines(self, step: Step) -> list[Line]:
        spell = self.spell
        match step:
            case plan.Vector():
                return self._instructions.lines(step)
            case plan.Copy():
                return self._copy(step)
            case plan.Get(var, source, position):
                tensor = self._tensor(source) if isinstance(source, Tile) else self._global(source, var.dtype)
                return [Call(f"{tensor}.GetValue", (spell(position),), f"const {type_name(var.dtype)} {var.name}")]
            case plan.Put(tile, position, value):
                return [
                    call(f"{self._tensor(tile)}.SetValue", spell(position), spell.exactly(value, type_name(tile.dtype)))
                ]
            case plan.Let(var, value, mutable):
                return [Set(f"{'' if mutable else 'const '}{type_name(var.dtype)} {var.name}", spell(value))]
            case plan.Assign(var, value):
                return [Set(var.name, spell(value))]
            case plan.Loop(counter, start, stop, stride, body):
                return [For(counter.name, spell(start), spell(stop, SUM), spell(stride), self._block(body))]
            case plan.Repeat(condition, body):
                return [Block("while", spell(condition), self._block(body))]
            case plan.Branch(condition, body, otherwise):
                return [Block("if", spell(condition), self._block(body), self._block(otherwise))]
            case plan.Wait(worker, waiter) if worker == waiter:
                return [call(f"PipeBarrier<PIPE_{worker}>")]
            case plan.Wait(worker, waiter):
                spell.helpers.add("Await")
                return [call(f"Await<HardEvent::{worker}_{waiter}>")]
            case plan.Signal(_, flag, pipe):
                return [call(f"CrossCoreSetFlag<{_PAIR_MODE}, PIPE_{pipe}>", flag)]
            case plan.Await(_, flag):
                return [call("CrossCoreWaitFlag", flag)]
            case plan.Handover(action, storage):
                return self._handover(action, storage)
        return self._matrices.lines(step)

    def _handover(self, action: str, storage: Storage) -> list[Line]:
        queue, kind = self._homes[self._memory.slot_of[storage]][0].name, type_name(storage.dtype)
        if action == "taken":
            name = self._streamed[storage] = self._namer.fresh(storage.label or "t")
            return [Call(f"{queue}.AllocTensor<{kind}>", (), f"LocalTensor<{kind}> {name}")]
        name = self._streamed[storage]
        if action == "passed":
            return [call(f"{queue}.EnQue", name), Call(f"{queue}.DeQue<{kind}>", (), name)]
        return [call(f"{queue}.FreeTensor", name)]

    def _copy(self, copy: plan.Copy) -> list[Line]:
        spell, dtype = self.spell, copy.tile.dtype
        size, unit, kind = dtype.size, BLOCK // dtype.size, type_name(dtype)
        far_gap = near_gap = build.as_expr(0)
        if copy.rows != build.ONE:
            far_gap = build.mul(build.sub(copy.stride, copy.cols), size)
            near_gap = build.div(build.sub(copy.pitch, copy.cols), unit)
        gaps = (far_gap, near_gap) if copy.is_load else (near_gap, far_gap)
        counts = (spell.exactly(item, "uint32_t") for item in (build.mul(copy.cols, size), *gaps))
        shape = braced(spell.exactly(copy.rows, "uint16_t"), *counts, 0, kind="DataCopyExtParams")
        far = self._global(copy.buffer, dtype, copy.offset)
        if not copy.is_load:
            store = call("DataCopyPad", far, self._tensor(copy.tile), shape)
            return (
                [call(f"SetAtomic{copy.atomic.capitalize()}<{kind}>"), store, call("SetAtomicNone")]
                if copy.atomic
                else [store]
            )
        padding = braced(kind=f"DataCopyPadExtParams<{kind}>")
        if copy.fill:
            spare = spell.exactly(build.rem(build.sub(unit, build.rem(copy.cols, unit)), unit), "uint8_t")
            padding = braced("true", 0, spare, spell.exactly(copy.fill, kind), kind=f"DataCopyPadExtParams<{kind}>")
        return [call("DataCopyPad", self._tensor(copy.tile), far, shape, padding)]
