"""Element types and tile shapes."""

from enum import Enum

Shape = tuple[int, ...]


class DType(Enum):
    """An element type. Machine integers wrap around; `index` is a mathematical integer, which never does."""

    BOOL = "bool"
    I8 = "i8"
    I16 = "i16"
    I32 = "i32"
    I64 = "i64"
    U8 = "u8"
    U16 = "u16"
    U32 = "u32"
    U64 = "u64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    INDEX = "index"

    def __init__(self, text: str) -> None:
        self.is_float = "f" in text
        self.is_int = text[0] in "iu"
        self.is_signed = text[0] == "i"
        self.bits = {"bool": 8, "index": 64}.get(text) or int(text.lstrip("iubf"))
        self.size = self.bits // 8

    def __str__(self) -> str:
        return self.value

    __repr__ = __str__
    __hash__ = object.__hash__  # Enum's own is written in Python

    @property
    def limits(self) -> tuple[int, int]:
        """The least and greatest value of a boolean or integer type; for `index`, of its widest storage."""
        if self is DType.BOOL:
            return 0, 1
        return (-(1 << self.bits - 1), (1 << self.bits - 1) - 1) if self.is_signed else (0, (1 << self.bits) - 1)

    def wrap(self, value: int) -> int:
        """The value of this integer type that `value` becomes."""
        if self is DType.INDEX:
            return value
        low = self.limits[0]
        return (value - low) % (1 << self.bits) + low


BOOL, INDEX = DType.BOOL, DType.INDEX
I8, I16, I32, I64 = DType.I8, DType.I16, DType.I32, DType.I64
U8, U16, U32, U64 = DType.U8, DType.U16, DType.U32, DType.U64
F16, BF16, F32 = DType.F16, DType.BF16, DType.F32

#: The types that memory and arguments can have, by name.
STORED_DTYPES = {dtype.value: dtype for dtype in DType if dtype is not INDEX}
MAX_TILE_ELEMENTS = 1 << 22


def next_pow2(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << max(value - 1, 0).bit_length()
