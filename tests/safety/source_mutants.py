"""Seeded mutants of the corpus's sources, each checked and then run as it stands on its language's CPU route."""

import random
import re
import time
from dataclasses import dataclass
from functools import cache
from itertools import zip_longest
from pathlib import Path

from tilex.cli import pipeline
from tilex.cli.sources import Options, source_of
from tilex.ir.errors import InputError, RunError, UnsupportedError
from tilex.ir.facts import Facts
from tilex.ir.languages import LANGUAGES
from tilex.ir.launch import launch_path, read_launches
from tilex.run import routes
from tilex.run.cases import choose_cases
from tilex.run.inputs import Inputs, buffer_layout, global_buffers
from tilex.run.native import kept_file
from tilex.safety.launches import Launches
from tilex.safety.prover import Scenario
from tilex.safety.replay import replay

CORPUS = Path(__file__).parents[2] / "corpus"
SOURCES = ("msl", "mojo", "triton", "ascendc")
_CPP, _PYTHONIC = ("msl", "ascendc"), ("mojo", "triton")
_WORK, _MOST_ELEMENTS = 1500, 1 << 20

_FLAT = r"[^(),\n]"
_NESTED = rf"(?:{_FLAT}|\((?:[^()\n]|\([^()\n]*\))*\))+"
_FACTOR = r"[\w.]+(?:\([^()\n]*\))?"
_SUM = rf"{_FACTOR}(?: [-+*/]+ {_FACTOR})*"
_IN_A_LOOP_HEADER = re.compile(r"(for \([^;]*;[^;]*|while .*)$")
#: A kind of change, the languages that it applies to, what it finds, and what may take its place.
_EDITS = [
    ("barrier dropped", _CPP, r"\w+_barrier\(.*\);", [";"]),
    ("barrier dropped", ["msl"], r"mem_flags::mem_threadgroup", ["mem_flags::mem_none"]),
    ("barrier dropped", _PYTHONIC, r"(?<=  )(tl\.debug_)?barrier\(\)", ["pass"]),
    ("flag dropped", ["ascendc"], r"(Set|Wait)Flag<.*\);|\w+\.(EnQue|FreeTensor)\(\w+\);", [";"]),
    ("mask dropped", SOURCES, rf" (<=?|>=) {_SUM}", [r" \1 (1 << 30)"]),
    ("mask dropped", ["triton"], r", mask=\w+(?=\))", [""]),
    ("fill dropped", ["triton"], rf", other={_NESTED}", [""]),
    ("fill dropped", ["ascendc"], r"Duplicate(<\w+>)?\(.*\);", [";"]),
    ("bound off by one", SOURCES, r" < ", [" <= "]),
    ("bound off by one", SOURCES, r" >= ", [" > "]),
    ("bound off by one", SOURCES, rf" <= ({_SUM})", [r" <= \1 + 1"]),
    ("bound off by one", ["mojo"], rf"(range\({_NESTED}, {_NESTED})(?=, )", [r"\1 + 1"]),
    ("index changed", ["msl"], r"(?<=[\w)])\[([a-z][^][\n]*)\]", [r"[\1 + 1]", r"[\1 - 1]"]),
    ("index changed", ["ascendc"], r"(?<=\w)\[([a-z][^][\n]*)\]", [r"[\1 + 1]", r"[\1 - 1]"]),
    ("index changed", ["ascendc"], r"(?<=, )(count|\w+Count)(?=\);)", [r"\1 + 1", r"\1 - 1"]),
    ("index changed", ["triton"], rf"(tl\.(?:load|store)\({_NESTED})", [r"\1 + 1", r"\1 - 1"]),
    ("index changed", ["mojo"], rf"(unsafe_(?:load|store)\[[^]]*\]\({_NESTED})", [r"\1 + 1", r"\1 - 1"]),
    ("index changed", ["mojo"], r"(\[unsafe_offset=[^][\n]*)\]", [r"\1 + 1]", r"\1 - 1]"]),
    ("stride changed", SOURCES, r"(?<= \* )(n|k|dim|width|vectors|pairs|Int\(\w+\))(?![\w(\[])", [r"(\1 + 1)"]),
    ("stride changed", SOURCES, r"(?<=[a-z)] \* )([A-Z][A-Z_]+)\b", [r"(\1 * 2)", r"(\1 >> 1)"]),
    ("buffer size changed", ["msl"], r"(?m)(^ +threadgroup \w+ \w+\[)([^]]+)\]", [r"\1(\2) / 2]", r"\1(\2) - 1]"]),
    ("buffer size changed", ["mojo"], r"(stack_allocation\[\s*)([^,\]]+),", [r"\1(\2) // 2,", r"\1(\2) - 1,"]),
    ("buffer size changed", ["ascendc"], r"(InitBuffer\(.*, )([^,\n]+)\);", [r"\1(\2) / 2);", r"\1(\2) * 32);"]),
]
_SHORTER_BUFFER = ("buffer size changed", r'(= "\w+\[)([^],]+)', [r"\1max(\2 - 1, 1)"])
KINDS = tuple(dict.fromkeys(edit[0] for edit in _EDITS))


@dataclass(frozen=True)
class Mutant:
    original: Path
    kind: str
    #: The source or its launch file, and what replaces which characters of it.
    edited: Path
    start: int
    end: int
    replacement: str

    @property
    def language(self):
        return self.original.parent.name

    @property
    def title(self):
        text = self.edited.read_text()
        line, column = text.count("\n", 0, self.start) + 1, self.start - text.rfind("\n", 0, self.start)
        change = f"{text[self.start : self.end].strip()!r} -> {self.replacement.strip()!r}"
        return f"{self.language}/{self.edited.name}:{line}:{column}: {change}"

    def files(self):
        """The source and the launch file, at paths that keep their builds cached."""
        text = self.edited.read_text()
        copy = kept_file(self.edited.name, text[: self.start] + self.replacement + text[self.end :])
        return (copy, launch_path(self.original)) if self.edited == self.original else (self.original, copy)


def _blanked(text):
    """With spaces in place of comments."""
    return re.sub(r'(?s:""".*?""")|(?m:^\s*(//|#) .*)|  (//|#) .*', lambda m: re.sub(r"\S", " ", m[0]), text)


def mutants_of(path):
    edits = [(path, kind, *rest) for kind, languages, *rest in _EDITS if path.parent.name in languages]
    for file, kind, pattern, replacements in [*edits, (launch_path(path), *_SHORTER_BUFFER)]:
        text = _blanked(file.read_text())
        for match in re.finditer(pattern, text):
            before = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
            if kind != "mask dropped" or not _IN_A_LOOP_HEADER.search(before):
                yield from (Mutant(path, kind, file, *match.span(), match.expand(new)) for new in replacements)


def _dealt(groups, generator):
    """One from each group in turn."""
    groups = generator.sample(groups, len(groups))
    return [item for turn in zip_longest(*groups) for item in turn if item]


def sample(language, count, seed=0):
    """The first `count` of a language's mutants, in an order that spreads them over kernels and kinds of change."""
    generator = random.Random(f"{language}{seed}")
    by_kernel = []
    for path in sorted((CORPUS / language).glob(f"*{LANGUAGES[language].endings[0]}")):
        found = list(mutants_of(path))
        generator.shuffle(found)
        by_kernel.append(_dealt([[mutant for mutant in found if mutant.kind == kind] for kind in KINDS], generator))
    return _dealt(by_kernel, generator)[:count]


def _checked(source, launch_file):
    options = Options(launch=launch_file)
    unit = pipeline.open_unit(source, options)
    return pipeline.check_kernel(unit, unit.names[0], options)


@cache
def _sound(original):
    """The kernel before any change, and the sizes to run its mutants at, which no verdict has a say in."""
    kernel = _checked(original, launch_path(original)).kernel
    return kernel, [case.sizes for case in choose_cases(kernel, _WORK) if case.inputs == "random"]


def _request(mutant, kernel, sizes):
    source, launch_file = mutant.files()
    launch = read_launches(launch_file)[kernel.name]
    return source_of(source, Options()), kernel.name, launch, Inputs(kernel).values(sizes, "random", 0)


def prepare(mutants):
    """Build together the mutants whose route can share a build."""
    shared = [(m, *_sound(m.original)) for m in mutants if m.language == "mojo" and m.edited == m.original]
    routes.prepare([_request(mutant, kernel, launches[0]) for mutant, kernel, launches in shared])


def _route_fault(mutant, kernel, launches):
    """The kind of the first fault that the route reports. A loop that never ends is none: the checker allows it."""
    for sizes in launches:
        try:
            routes.run(*_request(mutant, kernel, sizes))
        except RunError as error:
            return None if error.kind == "timeout" else error.kind
    return None


def _witness_sizes(kernel, finding):
    launches = Launches(kernel, Facts(kernel))
    sizes = launches.completed(finding.witness)
    return sizes if launches.admits(sizes) else None


def _replays(kernel, device, finding):
    """Whether the witness, as printed, brings the fault about again. None if it is too large to run."""
    sizes, witness = _witness_sizes(kernel, finding), finding.witness
    if sizes is None or witness.get("bytes", 0) > witness.get("limit", 0):
        return sizes is not None
    blocks = witness.get("blocks") or [witness.get("block", [0])]
    inputs = {}
    for key, value in witness.items():
        if (element := re.fullmatch(r"(\w+)\[(\d+)\]", key)) and element[1] in kernel.buffers:
            inputs.setdefault(element[1], {})[int(element[2])] = value
    faults = replay(kernel, device, Scenario(sizes, tuple(map(tuple, blocks)), inputs))
    return None if faults is None else any(fault.stmt.loc == finding.loc for fault in faults)


def trial(mutant):
    """What the checker and the route make of a mutant. The route's `caught` is "rejected" if it does not build."""
    sound, launches = _sound(mutant.original)
    started = time.process_time()
    try:
        result = _checked(*mutant.files())
    except (InputError, UnsupportedError):
        return {"title": mutant.title, "caught": "rejected"}
    seconds = round(time.process_time() - started, 2)
    errors = [f for f in result.findings if f.severity == "error" and f.kind != "unsupported"]
    kernel = sound if mutant.edited == mutant.original else result.kernel
    witnessed = [_witness_sizes(kernel, finding) for finding in errors[:1]]
    small = [
        s for s in witnessed if s and sum(buffer_layout(b, s).span for b in global_buffers(kernel)) < _MOST_ELEMENTS
    ]
    try:
        caught = _route_fault(mutant, kernel, launches)
        at_witness = not caught and bool(caught := _route_fault(mutant, kernel, small))
    except InputError:
        caught, at_witness = "rejected", False
    return {
        "title": mutant.title,
        "language": mutant.language,
        "kind": mutant.kind,
        "verdict": result.verdict.value if result.verdict else "bad input",
        "findings": [f"{f.kind}: {f.message}" for f in result.findings if f.severity != "warning"],
        "caught": caught,
        "only at the witness": at_witness,
        "replays": [_replays(result.kernel, LANGUAGES[mutant.language].device, finding) for finding in errors],
        "seconds": seconds,
    }
