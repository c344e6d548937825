"""The limits of each device, stated once."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Device:
    name: str
    family: Literal["apple", "nvidia", "ascend"]
    #: On-chip bytes that one block may use: threadgroup memory, shared memory or the unified buffer.
    scratch_bytes: int
    #: Threads in a block; 0 on a chip that has none.
    max_threads: int
    #: Blocks on each axis of the grid.
    max_grid: tuple[int, ...]
    #: Blocks that can run at once on a chip with a few long-running cores; 0 on a GPU.
    cores: int = 0
    #: The names and bytes of the memories that feed an Ascend chip's matrix unit.
    cube_memories: tuple[tuple[str, int], ...] = ()


# Apple's Metal feature set tables: 32 KB and 1,024 threads from family Apple4 on.
APPLE7 = Device("apple7", "apple", 32_768, 1024, (2**32 - 1,) * 3)
# The CUDA programming guide's table of compute capabilities: 163 KB and 227 KB a block, once opted into.
SM_80 = Device("sm_80", "nvidia", 166_912, 1024, (2**31 - 1, 65_535, 65_535))
SM_90 = Device("sm_90", "nvidia", 232_448, 1024, (2**31 - 1, 65_535, 65_535))
# Huawei's specification of NPU architecture 2201: 192 KiB, less 256 B reserved and 8 KiB that its API uses.
_CUBE_2201 = (("L1", 524_032), ("L0A", 65_536), ("L0B", 65_536), ("L0C", 131_072))
ASCEND_910B2 = Device("910b2", "ascend", 188_160, 0, (65_535,), cores=48, cube_memories=_CUBE_2201)

DEVICES = {device.name: device for device in (APPLE7, SM_80, SM_90, ASCEND_910B2)}
