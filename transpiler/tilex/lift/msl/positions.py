"""The attributes that tell a thread where it is."""

from collections.abc import Callable, Mapping, Sequence

from tilex.ir import build, walk
from tilex.ir.kernel import SIMD_WIDTH
from tilex.ir.ops import Expr
from tilex.lift.cpp.context import Context
from tilex.lift.cpp.ctype import CType
from tilex.lift.cpp.operands import Value
from tilex.lift.msl.typeset import element_of
from tilex.lift.threads import simd
from tilex.lift.threads.builder import Builder
from tilex.lift.threads.guesses import Hints

_PER_AXIS = ("thread_position_in_threadgroup", "thread_position_in_grid")
_LINEAR = ("thread_index_in_threadgroup", "simdgroup_index_in_threadgroup", "quadgroup_index_in_threadgroup")
#: A kernel that reads one of these adapts to the thread count.
_ADAPTING = ("thread_position_in_grid", "threads_per_threadgroup", "threads_per_grid", "simdgroups_per_threadgroup")


def _extent(b: Builder, axis: int) -> Expr:
    return build.const((*b.threads, 1, 1)[axis])


def _in_grid(b: Builder, axis: int) -> Expr:
    return build.add(build.mul(build.block_index(axis), _extent(b, axis)), b.position(axis))


#: Each gives its value on one axis.
POSITIONS: dict[str, Callable[[Builder, int], Expr]] = {
    "thread_position_in_grid": _in_grid,
    "thread_position_in_threadgroup": Builder.position,
    "threadgroup_position_in_grid": lambda _, axis: build.block_index(axis),
    "threadgroups_per_grid": lambda _, axis: build.grid_size(axis),
    **dict.fromkeys(
        ("threads_per_grid", "grid_size"), lambda b, axis: build.mul(build.grid_size(axis), _extent(b, axis))
    ),
    **dict.fromkeys(("threads_per_threadgroup", "dispatch_threads_per_threadgroup"), _extent),
    "thread_index_in_threadgroup": lambda b, _: b.thread,
    "thread_index_in_simdgroup": lambda b, _: simd.lane(b),
    "simdgroup_index_in_threadgroup": lambda b, _: simd.group(b),
    "thread_index_in_quadgroup": lambda b, _: simd.lane(b, 4),
    "quadgroup_index_in_threadgroup": lambda b, _: simd.group(b, 4),
    **dict.fromkeys(
        ("simdgroups_per_threadgroup", "dispatch_simdgroups_per_threadgroup"),
        lambda b, _: build.const(simd.group_count(b)),
    ),
    **dict.fromkeys(
        ("quadgroups_per_threadgroup", "dispatch_quadgroups_per_threadgroup"),
        lambda b, _: build.const(simd.group_count(b, 4)),
    ),
    **dict.fromkeys(("threads_per_simdgroup", "thread_execution_width"), lambda *_: build.const(SIMD_WIDTH)),
}


def position(cx: Context, attribute: str, ctype: CType, axes: int) -> Value:
    """`axes` is how many axes the grid has: on the others there is one threadgroup."""
    element = element_of(ctype)
    if element is None or not element.dtype.is_int or len(ctype.slots) > 3:
        raise cx.error(f"{attribute} cannot have the type {ctype}")
    values = []
    for axis in range(len(ctype.slots)):
        value = POSITIONS[attribute](cx.b, axis)
        if axis >= axes:
            value = walk.substitute(value, {build.block_index(axis): build.ZERO, build.grid_size(axis): build.ONE})
        values.append(cx.b.located(build.cast(value, element.dtype)))
    return Value(ctype, tuple(values))


def without_discards(words: Sequence[str]) -> list[str]:
    """Without the name in each `(void)name;`, which is no use of it."""
    discard = ["(", "void", ")", ";"]
    return [word for at, word in enumerate(words) if [*words[max(at - 3, 0) : at], *words[at + 1 : at + 2]] != discard]


def highest_axis(name: str, components: int, words: Sequence[str]) -> int:
    """The last component of a position that the words name. If they only pass it on whole, that may be any."""
    axes = []
    for at, word in enumerate(words[:-2]):
        if word == name and words[at + 1] == "." and words[at - 1] != ".":
            axes += ["xyzwrgba".find(letter) % 4 for letter in words[at + 2]]
        elif word == name and words[at + 1] == "[" and words[at + 2].isdigit():
            axes.append(int(words[at + 2]))
    return min(max(axes, default=components - 1), components - 1)


def hints_from(used: Mapping[str, int], required: tuple[int, ...] | None, most: int | None) -> Hints:
    """`used` gives, for each attribute that the body uses, the highest axis that it uses."""
    if not required and not any(name in used for name in (*_PER_AXIS, *_LINEAR)):
        required = (SIMD_WIDTH,) if any(name.startswith("thread_index") for name in used) else (1,)
    rank = 1 + next((used[name] for name in _PER_AXIS if name in used), 0)  # the grid may have more axes than a group
    return Hints(rank, any(name in used for name in _ADAPTING), required, most)
