"""One kernel's table, generalised from its launches. Every formula and clause in it held at all of them."""

import math
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from statistics import mode

from tilex.cli.capture.series import Known, Series, product
from tilex.ir.clauses import buffer_terms
from tilex.ir.launch import Constant, Launch, Term
from tilex.ir.types import next_pow2
from tilex.run.capture.records import Record, Tensor

_STRIDE = re.compile(r"stride|pitch|^ld[a-d]$", re.IGNORECASE)
_TILE = re.compile(r"BLOCK|TILE|GROUP_SIZE|^pad_|^num_(warps|stages)$")
_I32 = range(-(1 << 31), 1 << 31)


def _constant(value: Constant | None) -> Constant:
    return "None" if value is None else value


def _has_strides(tensor: Tensor, strides: Sequence[int]) -> bool:
    """The stride of an axis of one element means nothing."""
    return all(n == 1 or a == b for n, a, b in zip(tensor.shape, tensor.strides, strides, strict=True))


def _is_dense(tensor: Tensor) -> bool:
    return _has_strides(tensor, [math.prod(tensor.shape[axis + 1 :]) for axis in range(len(tensor.shape))])


class Draft:
    """`fixed` are the constexprs that must have a value. `guess` is what tilex infers from the source alone.

    The launches pass the same kinds of argument, and tensors of the same ranks.
    """

    def __init__(self, records: Sequence[Record], fixed: Collection[str], guess: Launch) -> None:
        self._records, self._guess = records, guess
        self._tensors = {name: [record.tensors[name] for record in records] for name in records[0].tensors}
        self._values = {name: [record.values[name] for record in records] for name in records[0].values}
        self._known = Known(len(records))
        for name, row in self._values.items():
            if all(type(value) is int for value in row):
                self._known.series[name] = tuple(int(value or 0) for value in row)
        self._integers = [name for name in self._known.series if name not in fixed]
        self._tiles = [name for name, row in self._known.series.items() if name in fixed and min(row) > 0]
        guessed = {term for terms in guess.strides.values() for term in terms}
        self._strides = [name for name in self._integers if _STRIDE.search(name) or name in guessed]
        self._sizes = [n for n in self._integers if n not in self._strides and min(self._known.series[n]) > 0]
        self._fixed = fixed
        self.launch = Launch()
        self._shapes = {name: self._shape(name) for name in self._tensors}
        self._add_buffers()
        self._add_strides()
        self.launch = replace(self.launch, grid=self._grid())
        self._add_values()
        self._add_clauses()
        self._add_example()

    def _host_size(self, stem: str, values: Series) -> str:
        return self._known.new(stem, values, [*self._tensors, *self._values])

    def _shape(self, name: str) -> list[Term]:
        guessed = buffer_terms(self._guess.buffers[name]) if name in self._guess.buffers else []
        columns = list(zip(*(tensor.shape for tensor in self._tensors[name]), strict=True))
        shape: list[Term] = []
        for axis, wanted in enumerate(columns):
            from_end = len(columns) - axis
            hint = guessed[-from_end] if from_end <= len(guessed) else None
            # Sizes that only chanced to be equal are told apart by the guess, or by their being used already.
            names = [size for size in (*self._sizes, *self._tiles) if size == hint or not _TILE.search(size)]
            names.sort(key=lambda size: (size != hint, size in shape))
            term = self._known.first(wanted, [*names, 1, int(hint) if hint and hint.isdigit() else hint])
            term = term or self._known.derived(wanted, self._sizes)
            if term is None:
                stem = re.sub(r"(?i)_?ptr$", "", name) or name
                term = self._host_size("rows" if axis == 0 and len(columns) == 2 else f"{stem}_{axis}", wanted)
                self._sizes.append(term)
            shape.append(term)
        return shape

    def _add_buffers(self) -> None:
        launch, keys = self.launch, dict[tuple[str, ...], str]()
        for name, tensors in self._tensors.items():
            dtypes = tuple(tensor.dtype for tensor in tensors)
            dtype = dtypes[0]
            if len(set(dtypes)) > 1:
                dtype = keys.setdefault(dtypes, f"TYPE{len(keys) or ''}")
                launch.variants[dtype] = list(dict.fromkeys(dtypes))
            launch.buffers[name] = f"{dtype}[{', '.join(map(str, self._shapes[name]))}]"
            launch.aliases.extend([twin, name] for twin in sorted({tensor.twin for tensor in tensors} - {""}))
            if tensors[0].block:
                blocks = zip(*(tensor.block for tensor in tensors), strict=True)
                launch.descriptors[name] = [
                    row[0] if len(set(row)) == 1 else self._known.first(row, self._tiles) or row[0] for row in blocks
                ]

    def _stride_argument(self, name: str, axis: int, free: Sequence[str]) -> str | None:
        """The argument that carries a stride: the one that the source uses so, else the first that is still free."""
        guessed, from_end = self._guess.strides.get(name, []), len(self._shapes[name]) - axis
        wanted = tuple(tensor.strides[axis] for tensor in self._tensors[name])
        hints = [str(term) for term in guessed[-from_end:][:1] if term in self._strides]
        return next(iter(self._known.named(wanted, [*hints, *free])), None)

    def _add_strides(self) -> None:
        launch, free = self.launch, list(self._strides)
        for name, tensors in self._tensors.items():
            shape, is_dense = self._shapes[name], all(map(_is_dense, tensors))
            terms: list[Term] = []
            for axis in range(len(shape)):
                wanted, dense = tuple(tensor.strides[axis] for tensor in tensors), product(shape[axis + 1 :])
                argument = self._stride_argument(name, axis, free)
                if argument in free:
                    free.remove(argument)
                if self._known.values(dense) == wanted:
                    terms.append(dense)
                    launch.bind.update({argument: dense} if argument and argument not in launch.bind else {})
                elif argument or not is_dense:
                    others: list[Term] = [*self._known.named(wanted, self._strides), 0, 1, *self._sizes]
                    terms.append(
                        argument or self._known.first(wanted, others) or self._host_size(f"{name}_stride", wanted)
                    )
            if not is_dense:
                launch.strides[name] = terms
                order = sorted(range(len(shape)), key=lambda axis: (tensors[0].strides[axis], -axis))
                inner = [1, *(product([shape[axis], terms[axis]]) for axis in order)]
                self._require(
                    f"{terms[a]} >= {least}" for a, least in zip(order, inner, strict=False) if terms[a] != least
                )
        for name in free:
            shapes = self._shapes.values()
            dense_strides = (product(shape[axis:]) for shape in shapes for axis in range(len(shape) + 1))
            if term := self._known.first(self._known.series[name], dense_strides):
                launch.bind[name] = term

    def _grid(self) -> list[Term]:
        rank = max(len(record.grid) for record in self._records)
        axes = zip(*((*record.grid, 1, 1)[:rank] for record in self._records), strict=True)
        grid: list[Term] = []
        for wanted, hint in zip(axes, (*(self._guess.grid or ()), None, None, None), strict=False):
            spelt: list[Term] = [self._with_tile_names(str(hint)), hint] if hint else []
            # An axis that the source was not seen to ignore may have had one block only because the sizes were small.
            spelt += [1] if self._guess.grid and not hint else []
            term = self._known.first(wanted, spelt) or self._known.blocks(wanted, self._sizes, self._tiles)
            grid.append(term or self._host_size("programs", wanted))
        return grid

    def _with_tile_names(self, text: str) -> str:
        """A guess was made with the first launch's constants. This names those that it can."""

        def name(number: re.Match[str]) -> str:
            names = [tile for tile in self._tiles if self._known.series[tile][0] == int(number[0]) > 1]
            return names[0] if len(names) == 1 else number[0]

        return re.sub(r"\b\d+\b", name, text)

    def _add_values(self) -> None:
        launch, constexprs = self.launch, self._records[0].constexprs
        for name, row in self._values.items():
            if name in self._fixed:
                self._add_constant(name, list(dict.fromkeys(map(_constant, row))))
            elif row[0] is None:
                launch.absent.append(name)
            elif name in self._integers:
                is_narrow = all(value in _I32 for value in self._known.series[name])
                launch.scalars.update(
                    {} if is_narrow and name in launch.bind else {name: "i32" if is_narrow else "i64"}
                )
            else:
                launch.scalars[name] = "bool" if all(type(value) is bool for value in row) else "f32"
        for hint in self._records[0].hints.keys() - set(constexprs):
            launch.constants[hint] = mode(record.hints[hint] for record in self._records if hint in record.hints)

    def _add_constant(self, name: str, values: list[Constant]) -> None:
        launch = self.launch
        if len(values) == 1:
            launch.constants[name] = values[0]
        elif name in self._tiles and (formula := self._rounding(name)):
            # The powers of two between those that were seen are as likely.
            seen = self._known.series[name]
            between = [1 << k for k in range(min(seen).bit_length(), max(seen).bit_length())]
            launch.constants[name], launch.variants[name] = formula, list(dict.fromkeys([*values, *between]))
        else:
            launch.variants[name] = values

    def _rounding(self, name: str) -> str | None:
        """The formula of a constant that is a size rounded up to a power of two, and perhaps clamped."""
        row = self._known.series[name]
        for size in self._sizes:
            rounded = tuple(map(next_pow2, self._known.series[size]))
            if rounded == row:
                return f"next_pow2({size})"
            for clamp, limit in ((min, max(row)), (max, min(row))):
                if tuple(clamp(limit, n) for n in rounded) == row:
                    return f"{clamp.__name__}({limit}, next_pow2({size}))"
        return None

    def _require(self, clauses: Iterable[str]) -> None:
        for clause in clauses:
            if clause not in self.launch.requires and self._known.holds(clause):
                self.launch.requires.append(clause)

    def _add_clauses(self) -> None:
        """Tie the arguments that size no buffer to those that do, and keep the guesses that every launch bore out."""
        launch = self.launch
        extents = set(re.findall(r"\w+", " ".join(str(term) for shape in self._shapes.values() for term in shape)))
        runs = [s[a:b] for s in self._shapes.values() for a in range(len(s)) for b in range(a + 1, len(s) + 1)]
        for name in (name for name in self._integers if name not in {*extents, *launch.bind}):
            row = self._known.series[name]
            is_size = name in self._sizes and max(row) > 1
            if is_size and (term := self._known.first(row, map(product, sorted(runs, key=len)))):
                launch.bind[name] = term
            elif name not in self._strides and min(row) >= 0:
                self._require([f"{name} >= {min(1, *row)}"])
        settled = {*launch.bind, *launch.variants}
        guessed = map(self._with_tile_names, self._guess.assumes)
        self._require(clause for clause in guessed if settled.isdisjoint(re.findall(r"\w+", clause)))

    def _add_example(self) -> None:
        launch = self.launch
        largest = max(range(len(self._records)), key=lambda k: math.prod(self._records[k].grid))
        if any(isinstance(formula, str) and name in launch.variants for name, formula in launch.constants.items()):
            largest = 0  # it must suit the first variant
        numbers = {name: row[largest] for name, row in (self._values | self._known.series).items()}
        for name, value in numbers.items():
            if name not in self._fixed and name not in launch.bind and isinstance(value, int | float):
                launch.example[name] = value

    def adopt_index_facts(self, guess: Launch) -> None:
        """Take the inferred range of each index buffer in which skip values were seen, and add those."""
        for name, span in guess.values.items():
            text = span if isinstance(span, str) else str(span[0])
            skips = sorted({skip for tensor in self._tensors.get(name, ()) for skip in tensor.skips})
            if skips and text.startswith("0..") and None not in self._known.values(text[3:]):
                self.launch.values[name] = [text, *skips]
