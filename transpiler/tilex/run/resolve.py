"""From what an .npz holds to a job, and from a route's flat buffers back to the shapes that came in."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tilex.ir.clauses import buffer_terms, parse_buffer
from tilex.ir.errors import InputError, Loc
from tilex.ir.languages import Source
from tilex.ir.launch import Constant, Launch, Term
from tilex.ir.ops import Number
from tilex.ir.types import BF16, I32, STORED_DTYPES, DType
from tilex.run.job import Array, Job, Layout, Triple, find_name, lookup, storage_dtype
from tilex.run.sizes import Sizes

MAX_THREADS = 1024
_BY_STORAGE = {storage_dtype(dtype): dtype for dtype in STORED_DTYPES.values() if dtype is not BF16}


class Resolution:
    """`job` is the launch made concrete; `restore` undoes its flattening."""

    def __init__(self, source: Source, name: str, launch: Launch, values: Mapping[str, Any], gpu: bool = False) -> None:
        self._launch = launch
        self._loc = launch.loc or Loc(str(source.path))
        self._dtypes = {key: parse_buffer(text, loc=self._loc)[0] for key, text in launch.buffers.items()}
        self._extents = {key: buffer_terms(text) for key, text in launch.buffers.items()}
        #: The arrays as they came, and the caller's names for them, by the launch file's names.
        self._given: dict[str, Array] = {}
        self._spellings: dict[str, str] = {}
        self._sizes = Sizes(launch, self._sort(values))
        self._measure()
        self._layouts = {key: layout for key in (*self._extents, *self._given) if (layout := self._layout(key))}
        buffers = self._flatten()
        unfilled = {key: layout.span for key, layout in self._layouts.items() if key not in buffers}
        constants = {key: self._constant(key, term) for key, term in launch.constants.items()}
        grid, threads = self._triple(launch.grid, 0), self._triple(launch.threads, 1)
        if threads and math.prod(threads) > MAX_THREADS:
            raise InputError(f"a block has more than the limit of {MAX_THREADS} threads", self._loc)
        scalars = {key: value for key, value in self._sizes.known.items() if key not in constants}
        self.job = Job(
            source, name, launch, grid, threads, constants, scalars, buffers, self._dtypes, unfilled, gpu, self._layouts
        )

    def _sort(self, values: Mapping[str, Any]) -> dict[str, Number]:
        """Keep the buffers among the values, and give the numbers."""
        launch = self._launch
        grouped = [name for group in (*launch.same, *launch.aliases, launch.absent) for name in group]
        declared = {find_name(name, values): name for name in (*grouped, *launch.contents, *launch.buffers)}
        numbers: dict[str, Number] = {}
        for spelling, value in values.items():
            array = np.asarray(value)
            name = declared.get(spelling, spelling)
            is_number = array.ndim == 0 and spelling not in declared
            if is_number and (array.dtype.kind in "biuf" or array.dtype.name == "bfloat16"):
                numbers[name] = self._number(name, array)
            elif name not in (*launch.absent, *launch.workspace):
                self._given[name], self._spellings[name] = array, spelling
                self._dtypes[name] = self._dtype(name, array)
        return numbers

    def _number(self, name: str, array: Array) -> Number:
        if lookup(self._launch.scalars, name) == "bf16" and array.dtype == np.uint16:
            return float((array.astype(np.uint32) << 16).view(np.float32))
        return array.item() if array.dtype.kind in "biu" else float(array)

    def _dtype(self, name: str, array: Array) -> DType:
        wanted = next((self._dtypes[other] for other in self._group(name) if other in self._launch.buffers), None)
        found = BF16 if array.dtype.name == "bfloat16" else _BY_STORAGE.get(array.dtype.newbyteorder("="))
        if wanted and found and (found is wanted or array.dtype == storage_dtype(wanted)):
            return wanted
        if wanted:
            remedy = f"save it as {storage_dtype(wanted)}" + (" bits" if wanted is BF16 else "")
            raise InputError(f"{name} holds {array.dtype}, but the launch file says {wanted}", self._loc, remedy)
        if found is None:
            raise InputError(f"{name} holds {array.dtype}", self._loc, f"use one of {' '.join(STORED_DTYPES)}")
        return found

    def _group(self, name: str) -> list[str]:
        """The names that are the same memory as this one, itself first."""
        names = [name]
        for known in names:
            linked = (other for group in self._launch.same if known in group for other in group)
            names += [other for other in dict.fromkeys(linked) if other not in names]
        return names

    def _measure(self) -> None:
        """Solve for every size that the arrays' shapes and contents settle."""
        sizes, strided = self._sizes, self._launch.strides
        for name, array in self._given.items():
            if name in self._extents and name not in strided:
                self._equate_shape(name, array)
            if (terms := self._launch.contents.get(name)) is not None:
                if array.size < len(terms):
                    raise InputError(f"{name} has {array.size} elements, too few to hold {terms}", self._loc)
                for term, value in zip(terms, array.reshape(-1).tolist(), strict=False):
                    sizes.equate(term, value, f"{name} holds {value} as {term}")
        sizes.solve()
        for name, array in self._given.items():
            if name in strided:
                self._measure_strided(name, array)
        if problem := sizes.broken():
            raise InputError(problem, self._loc)

    def _equate_shape(self, name: str, array: Array) -> None:
        extents = self._extents[name]
        complaint = f"{name} is {self._launch.buffers[name]} and has the shape {list(array.shape)}"
        if array.ndim == len(extents):
            for extent, size in zip(extents, array.shape, strict=True):
                self._sizes.equate(extent, size, complaint)
        else:
            self._sizes.equate(" * ".join(f"({extent})" for extent in extents), array.size, complaint)

    def _measure_strided(self, name: str, array: Array) -> None:
        """A strided array may be its storage, padding included, so its shape fills only the gaps that are left."""
        extents, strides = self._extents.get(name, []), self._launch.strides[name]
        if len(extents) != len(strides):
            raise InputError(f"{name} needs a shape under buffers, and one stride for each axis", self._loc)
        if array.ndim == len(extents):
            terms: list[Term] = [*extents, *strides]
            for term, size in zip(terms, array.shape + Layout.dense(array.shape).strides, strict=True):
                if self._sizes.value(term) is None:
                    self._sizes.equate(term, size, f"{name} has the shape {list(array.shape)}")
                    self._sizes.solve()

    def _layout(self, name: str) -> Layout | None:
        owner = next((other for other in self._group(name) if other in self._extents), None)
        shape = self._sizes.integers(self._extents[owner]) if owner else None
        if owner not in self._launch.strides:
            shape = self._given[name].shape if shape is None and name in self._given else shape
            return None if shape is None or min(shape, default=0) < 0 else Layout.dense(shape)
        terms = self._launch.strides[owner or name]
        strides = self._sizes.integers(terms)
        if shape is not None and strides is not None and min(shape + strides) >= 0 and len(shape) == len(strides):
            return Layout(shape, strides)
        if name in self._given:
            unknown = self._sizes.unknowns(*self._extents[owner or name], *terms)
            problem = f"needs a value for {', '.join(unknown)}" if unknown else "has a negative extent or stride"
            raise InputError(f"the layout of {name} {problem}", self._loc)
        return None

    def _is_logical(self, name: str) -> bool:
        """Whether an array holds a strided buffer's elements without the gaps between them."""
        return name in self._launch.strides and self._given[name].shape == self._layouts[name].shape

    def _flatten(self) -> dict[str, Array]:
        buffers = {name: self._flat(name, array) for name, array in self._given.items()}
        for name, terms in self._launch.contents.items():
            if name not in buffers and (numbers := self._sizes.integers(terms)) is not None:
                buffers[name] = np.array(numbers).astype(storage_dtype(self._dtypes.setdefault(name, I32)))
        aliased = {name for group in self._launch.aliases for name in group}
        shared: dict[int, Array] = {}
        for name in sorted(aliased & self._given.keys()):
            buffers[name] = shared.setdefault(id(self._given[name]), buffers[name])
        for group in (self._group(names[0]) for names in self._launch.same):
            present = sorted((name for name in group if name in buffers), key=lambda name: name not in aliased)
            if any(buffers[name].tobytes() != buffers[present[0]].tobytes() for name in present):
                problem = f"{' and '.join(present)} are the same memory, but hold different values"
                raise InputError(problem, self._loc, "give only one of them")
            for name in group if present else ():
                buffers[name], self._dtypes[name] = buffers[present[0]], self._dtypes[present[0]]
                if present[0] in self._layouts:
                    self._layouts.setdefault(name, self._layouts[present[0]])
        return buffers

    def _flat(self, name: str, array: Array) -> Array:
        storage, layout = storage_dtype(self._dtypes[name]), self._layouts.get(name)
        stored = array.view(storage) if array.dtype.name == "bfloat16" else array.astype(storage)
        if layout and self._is_logical(name):
            flat = np.zeros(layout.span, storage)
            layout.view(flat)[...] = stored
            return flat
        if layout and array.size < layout.span:
            problem = f"{name} has {array.size} elements, but {list(layout.shape)} with its strides spans {layout.span}"
            raise InputError(problem, self._loc)
        return stored.flatten()

    def _constant(self, name: str, term: Constant) -> Constant:
        value = lookup(self._sizes.known, name) if isinstance(term, str) else term
        return term if value is None else value

    def _triple(self, terms: Sequence[Term] | None, least: int) -> Triple | None:
        numbers = self._sizes.integers(terms) if terms else None
        if numbers is None:
            return None
        if not least <= min(numbers) <= max(numbers) < 1 << 31:
            raise InputError(f"{terms} comes to {list(numbers)}, which cannot be launched", self._loc)
        x, y, z, *_ = (*numbers, 1, 1)
        return x, y, z

    def restore(self, flats: Mapping[str, Array]) -> dict[str, Array]:
        """A route's buffers under the caller's names, each in the shape and dtype that it came in."""
        restored = {}
        for name, flat in flats.items():
            source = next((other for other in self._group(name) if other in self._given), None)
            if source is None:
                restored[name] = flat
                continue
            array = self._layouts[source].view(flat) if self._is_logical(source) else flat
            given = self._given[source]
            array = array.view(given.dtype) if given.dtype.name == "bfloat16" else array
            restored[self._spellings.get(name, name)] = array.reshape(given.shape).copy()
        return restored
