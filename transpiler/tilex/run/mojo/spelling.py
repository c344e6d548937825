"""A file's text as today's compiler takes it. Lines keep their numbers."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from tilex.run.mojo.outline import blanked, logical_lines, until

#: The module, beside this file, that stands in for parts of the library.
SUPPORT = "tilex_support"
#: Words that were renamed with no change of meaning.
_RENAMED = (
    (r"^([ \t]*)fn(?= +\w)", r"\1def"),
    (r"^([ \t]*)alias(?= +\w)", r"\1comptime"),
    (r"^[ \t]*@parameter[ \t]*\n([ \t]*)(?=(?:for|if)\b)", r"\n\1comptime "),
    (r"\bowned(?= +\w+ *[:,)])", "var"),
    (r"\bMutableAnyOrigin\b", "MutAnyOrigin"),
    (r"\bImmutableAnyOrigin\b", "ImmutAnyOrigin"),
    (r"(?<![\w.])constrained(?=\[)", "tilex_constrained"),
    (r"(?<![\w.])Atomic\[(?:DType\.\w+|dtype)\](?=\.)", "Atomic"),
    (r"(?<![\w.])InlineArray(?=\[)", "Array"),
)
_MODULES = (
    (r"(std\.)?gpu\b", "max.gpu"),
    (r"(?=(algorithm|bit|collections|math|memory|os|random|sys|testing|utils)\b)", "std."),
    (r"max\.gpu\.(?=(warp|block|id)\b)", "max.gpu.primitives."),
    (r"max\.gpu\.mma\b", "max.gpu.compute.mma"),
)
#: Where to find, and under what name, what has left the module that a file imports it from.
_MOVED = {
    ("max.gpu", "warp"): "max.gpu.primitives.warp",
    ("max.gpu", "block"): "max.gpu.primitives.block",
    ("std.sys", "sizeof"): "std.sys.size_of",
    ("std.sys", "alignof"): "std.sys.align_of",
    ("std.sys", "simdwidthof"): "std.sys.simd_width_of",
    ("std.sys", "bitwidthof"): "std.sys.bit_width_of",
    ("std.math", "isqrt"): "std.math.rsqrt",
    ("std.collections", "InlineArray"): "std.collections.Array",
    ("std.os", "Atomic"): "std.atomic.Atomic",
    ("layout.tensor_builder", "LayoutTensorBuild"): f"{SUPPORT}.LayoutTensorBuild",
    ("std.algorithm", "elementwise"): f"{SUPPORT}.elementwise",
    ("max.algorithm", "elementwise"): f"{SUPPORT}.elementwise",
}
_IMPORT = re.compile(r"^([ \t]*)from +([\w.]+) +import +(\([^)]*\)|.*)", re.M)
_TOP_LEVEL = re.compile(r"^(?:def|struct) .*?(?=^[\w@]|\Z)", re.M | re.S)
_ASSIGNMENT = re.compile(r"(\w+(?: *, *\w+)*) *(?::[^=]*)?=(?!=)")
_KEYWORDS = {"else", "try", "finally", "except"}

#: From where to where, and the text that takes that place.
Edit = tuple[int, int, str]


def without_main(text: str) -> str:
    """The build has a `main` of its own."""
    return re.sub(r"^(def|fn) +main\b", r"\1 tilex_main", text, flags=re.M)


def modernised(text: str) -> str:
    for step in (*map(_renaming, _RENAMED), _imports, _reserved_arguments, _origins, _declarations):
        text = _edited(text, step)
    return text + f"\nfrom {SUPPORT} import tilex_constrained" * ("tilex_constrained" in text)


def with_floats(text: str, name: str, parameters: Sequence[str]) -> str:
    """Maths on a `DType` parameter now needs the function `name` to promise that it is floating-point."""

    def edits(code: str) -> Iterator[Edit]:
        for head in re.finditer(rf"^def +{name}\b", code, re.M):
            colon = until(code, head.end(), ":")
            yield colon, colon, "".join(f" where {parameter}.is_floating_point()" for parameter in parameters)

    return _edited(text, edits)


def with_grid_loop(text: str, name: str) -> str:
    """The text with the host function `name`, which calls `elementwise`, made a kernel."""

    def edits(code: str) -> Iterator[Edit]:
        for function in (found for found in _TOP_LEVEL.finditer(code) if re.match(rf"def +{name}\b", found[0])):
            for pattern, new in (
                (r"\bDeviceContext(Ptr)?\b", "tilex_Context"),
                (r"(?<=\) )raises\b", ""),
                # The closure's alignment was a later addition.
                (r"(?<=rank: Int)(,?)(?=\s*\]\s*\(\s*\w+: IndexList\[)", ", alignment: Int = 1"),
            ):
                for match in re.compile(pattern).finditer(code, *function.span()):
                    yield *match.span(), new

    return f"{_edited(text, edits)}\nfrom {SUPPORT} import Context as tilex_Context"


def applied(text: str, edits: Iterable[Edit]) -> str:
    for start, stop, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[stop:]
    return text


def _edited(text: str, step: Callable[[str], Iterable[Edit]]) -> str:
    return applied(text, step(blanked(text)))


def _renaming(rule: tuple[str, str]) -> Callable[[str], Iterable[Edit]]:
    return lambda code: ((*match.span(), match.expand(rule[1])) for match in re.finditer(rule[0], code, re.M))


def _imports(code: str) -> Iterator[Edit]:
    moved = dict(_MOVED)
    if any(re.search(rf"\bdef +{name}\b", code) for name in re.findall(r"\bvectorize\[\s*(\w+)\s*,", code)):
        moved["std.algorithm", "vectorize"] = f"{SUPPORT}.vectorize"  # it took its closure as a parameter
    for match in _IMPORT.finditer(code):
        module = match[2]
        for old, new in _MODULES:
            module = re.sub(f"^{old}", new, module)
        package = module if module == "max.gpu.primitives" else ".".join(module.split(".")[:2])
        names = [item.split() for item in match[3].strip("() ").split(",") if item.strip()]
        if not any((package, words[0]) in moved for words in names):
            yield *match.span(2), module
            continue
        places = [moved.get((package, words[0]), f"{module}.{words[0]}").rpartition(".") for words in names]
        lines = [
            f"from {home} import {name} as {words[-1]}" for (home, _, name), words in zip(places, names, strict=True)
        ]
        yield *match.span(), match[1] + "; ".join(lines) + "\n" * match[0].count("\n")


def _reserved_arguments(code: str) -> Iterator[Edit]:
    """`out` could name an argument. Inputs are found under a name with or without a trailing underscore."""
    for definition in _TOP_LEVEL.finditer(code):
        if re.search(r"[(,]\s*out *:", definition[0]):
            for match in re.compile(r"(?<![\w.])out\b(?! +(?!if|else|and|or)\w)").finditer(code, *definition.span()):
                yield *match.span(), "out_"


def _origins(code: str) -> Iterator[Edit]:
    """An argument's origin used to be inferred. It comes after the type's other positional parameters."""
    for match in re.finditer(r":\s*(UnsafePointer|LayoutTensor)\[", code):
        start, stop, ends = match.end(), until(code, match.end(), "]"), []
        given = code[start:stop]
        while start < stop:
            end = min(until(code, start, ","), stop)
            if (item := code[start:end].rstrip()) and not re.match(r"\s*\w+ *=(?!=)", item):
                ends.append(start + len(item))
            start = end + 1
        if len(ends) == 1 + (match[1] == "LayoutTensor") and not re.search(r"\borigin *=|\.\.\.", given):
            yield ends[-1], ends[-1], ", ImmutAnyOrigin" if re.search(r"\bmut *= *False", given) else ", MutAnyOrigin"


def _declarations(code: str) -> Iterator[Edit]:
    """The first assignment used to declare a variable. `var` is added only where no line in scope has the name."""
    scopes: list[tuple[int, set[str]]] = []
    for start, stop, indent in logical_lines(code):
        line = code[start:stop].rstrip()
        scopes = [(depth, words) for depth, words in scopes if depth <= indent]
        if indent and (match := _ASSIGNMENT.match(line)):
            names = set(re.findall(r"\w+", match[1])) - {"_"}
            if names and not names & _KEYWORDS.union(*(words for _, words in scopes)):
                yield start, start, "var "
        if indent or line.endswith(":"):
            # What the head of a block names is in scope in that block alone.
            scopes.append((indent + line.endswith(":"), set(re.findall(r"(?<![\w.])\w+", line))))
