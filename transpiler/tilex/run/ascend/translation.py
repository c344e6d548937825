"""An Ascend C file as C++ that launches one of its kernels on the model."""

import re
from functools import cached_property
from pathlib import Path

from tilex.ir.errors import InputError, Loc, UnsupportedError, read_text
from tilex.ir.host_tiling import host_tiling
from tilex.ir.languages import Source
from tilex.run.job import Job, find_name, flat_name, plain_name
from tilex.run.native import quoted
from tilex.run.threads import edits, outline, program
from tilex.run.threads.outline import Declaration
from tilex.run.threads.tokens import Tokens

INCLUDE = Path(__file__).parent / "include"
CUBE_CORES, VECTOR_CORES = 24, 48
_C_HEADERS = ("assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string")
_HEADERS = [
    *("kernel_operator.h", "kernel_tensor.h", "kernel_type.h", "kernel_tiling/kernel_tiling.h", "lib/matmul_intf.h"),
    *("acl/acl.h", "acl/acl_rt.h", "register/tilingdata_base.h", "tiling/platform/platform_ascendc.h"),
    *("platform/platform_ascendc.h", "tiling/tiling_api.h"),
    *("kernel_utils.h", "kernel_operator_intf.h", "kernel_tpipe.h"),
    *("algorithm", "iostream", "limits", "tuple", "type_traits", "utility", "vector"),
    *(header for name in _C_HEADERS for header in (f"{name}.h", f"c{name}")),
]
#: Standard headers are slow to build, so each comes in only for a file that uses it.
_STANDARD_NAMES = {"numeric_limits": "limits", "min": "algorithm", "max": "algorithm", "swap": "utility"}
_TYPES = {"f16": "half", "bf16": "bfloat16_t", "f32": "float", "bool": "bool"} | {
    f"{sign[:1] or 'i'}{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
#: The words that state how many cube and vector cores a block has.
_SHAPES = {"__vector__": (0, 1), "KERNEL_TYPE_AIV_ONLY": (0, 1), "KERNEL_TYPE_MIX_AIV_1_0": (0, 1)}
_SHAPES |= {"__cube__": (1, 0), "KERNEL_TYPE_AIC_ONLY": (1, 0), "tilex_mix_0_1": (0, 1)}
_SHAPES |= {word.format(n): (1, n) for n in range(3) for word in ("tilex_mix_1_{}", "KERNEL_TYPE_MIX_AIC_1_{}")}
_STATEMENT_MACROS = ("KERNEL_TASK_TYPE_DEFAULT", "KERNEL_TASK_TYPE", "REGISTER_TILING_DEFAULT")
_UNMODELLED = {"REGIST_MATMUL_OBJ": "the Matmul object", "RegTensor": "the register-level API"}


class File:
    def __init__(self, source: Source) -> None:
        text = read_text(source.path)
        if split := re.search(r"^\s*#.*\b__DAV_(C220_)?CUBE__", text, re.M):
            loc = Loc(str(source.path), text.count("\n", 0, split.end()) + 1)
            remedy = "branch with if ASCEND_IS_AIC"
            raise UnsupportedError("the model builds a file once, not for each kind of core", loc, remedy)
        self.is_explicit = re.search(r"^\s*//\s*tilex: explicit-sync\s*$", text, re.M) is not None
        code = program.preprocessed(source, str(INCLUDE / "ascend_macros.h"), _HEADERS)
        self._host = host_tiling(source, re.findall(r"\b(?:struct|class)\s+(\w+)", code))
        structs = f"# 1 {quoted(str(self._host.path))}\n{self._host.text}\n" if self._host else ""
        self.tokens = tokens = Tokens(structs + code)
        self._declarations = list(outline.declarations(tokens, range(len(tokens))))
        self._functions = {tokens[d.name_at].text: d for d in self._declarations if d.is_function}
        self.kernels = {name: d for name, d in self._functions.items() if "__global__" in tokens.texts(d.head)}

    @cached_property
    def _records(self) -> dict[str, Declaration]:
        """Structs and classes, by name."""
        found = {}
        for declaration in self._declarations:
            words = self.tokens.texts(declaration.head)
            if declaration.members and words[0] in ("struct", "class", "typedef"):
                found[words[-1] if words[0] == "typedef" else words[1]] = declaration
        return found

    def _reach(self, kernel: Declaration) -> list[int]:
        """The positions of a kernel and of all that it names."""
        unseen = {name: [record] for name, record in self._records.items()}
        for function in self._declarations:
            if function.is_function and function not in self.kernels.values():
                unseen.setdefault(self.tokens[function.name_at].text, []).append(function)
        positions = list(kernel.span)
        for at in positions:
            positions += edits.positions(unseen.pop(self.tokens[at].text, []))
        return positions

    def _shape(self, kernel: Declaration) -> tuple[int, int]:
        """The cube and vector cores of one block: as stated, else as the kernel's instructions need."""
        words = [self.tokens[at].text for at in self._reach(kernel)]
        if stated := next((_SHAPES[word] for word in words if word in _SHAPES), None):
            return stated
        if not {"Mmad", "LoadData", "Fixpipe"} & set(words):
            return 0, 1
        return (1, 2) if {"VECIN", "VECOUT", "VECCALC", "CrossCoreSetFlag"} & set(words) else (1, 0)

    def _launch(self, kernel: Declaration, sizes: str) -> str:
        cubes, vectors = self._shape(kernel)
        return f"AscendC::model::Launch({{{cubes}, {vectors}}}, {sizes}).run([&] {{ "

    def _entry(self, job: Job) -> tuple[Declaration, Declaration]:
        """A job's kernel, and the function that a run calls: its launcher, if the file has one."""
        name = program.choose(job.name, self.kernels, job)
        launcher = self._functions.get(f"launch_{name}") or self._functions.get(f"launch_{plain_name(name)}")
        return self.kernels[name], launcher or self.kernels[name]

    def has_launcher(self, job: Job) -> bool:
        kernel, entry = self._entry(job)
        return entry is not kernel

    def translate(self, job: Job) -> str:
        tokens = self.tokens
        kernel, entry = self._entry(job)
        for at in self._reach(kernel):
            if what := _UNMODELLED.get(tokens[at].text):
                raise UnsupportedError(f"the model does not have {what}", tokens[at].loc)
        parts = [part for part in tokens.split(tokens.inside(entry.parameters_at)) if tokens.texts(part) != ["void"]]
        tilings = {k: found for k, part in enumerate(parts) if (found := self._tiling(job, kernel, part))}
        roots = [self._records[record] for record, _ in tilings.values() if record in self._records]
        kept = outline.keep_reachable(tokens, self._declarations, [entry, *roots])
        edits.make_portable(tokens, kept)
        types = [self._full_name(record) for record, _ in tilings.values()]
        for at in edits.positions(kept):
            self._respell(at, job, types)

        callee = entry.scope + tokens[entry.name_at].text + program.template_arguments(tokens, entry, job, _TYPES)
        bindings, arguments = [], []
        for k, part in enumerate(parts):
            parameter = tokens[outline.declared_at(tokens, part)].text
            special = self._special_argument(job, kernel, parameter, part, entry is not kernel)
            if k in tilings:
                special = f"AscendC::model::tiling<{self._full_name(tilings[k][0])}>({quoted(parameter)})"
            bindings.append("" if special else program.binding(job, parameter))
            arguments.append(f"AscendC::model::Argument{{(uint64_t)({special})}}" if special else f"a{k}")
        values = "".join(f"auto&& v{k} = {argument}; " for k, argument in enumerate(arguments))
        call = f"{callee}({', '.join(f'v{k}' for k in range(len(parts)))})"
        if entry is kernel:
            call = self._launch(kernel, 'tilex::setting("blocks")') + call + "; })"
        statement = f"{values}AscendC::model::finish(AscendC::model::status_of([&] {{ return {call}; }}));"

        words = {
            tokens[at + 2].text for at in edits.positions(kept) if tokens.texts(range(at, at + 2)) == ["std", "::"]
        }
        headers = sorted({header for word, header in _STANDARD_NAMES.items() if word in words})
        made = [definition for _, definition in tilings.values() if definition]
        fields = [
            *outline.field_names(tokens, kept),
            *(f for text in made for f in re.findall(r"(\w+)(?:\[\d+\])?;", text)),
        ]
        preamble = "".join(f"#include <{header}>\n" for header in headers) + "".join(f"{text}\n" for text in made)
        return (
            preamble + tokens.render() + program.entry_point(f"&{callee}", dict.fromkeys(fields), bindings, statement)
        )

    def _special_argument(self, job: Job, kernel: Declaration, name: str, part: range, in_launcher: bool) -> str:
        """The value of a parameter that the inputs do not supply: the stream, the core count or reserved memory."""
        words = self.tokens.texts(part)
        if (key := find_name(name, job.unfilled)) is not None and not job.is_absent(name):
            return f"AscendC::model::scratch({quoted(name)}, tilex::setting({quoted('bytes_' + key)}))"
        if not in_launcher or job.buffer(name) is not None or job.scalar(name) is not None:
            return ""
        if "aclrtStream" in words or name.rstrip("_") == "stream":
            return "nullptr"
        return str(CUBE_CORES if self._shape(kernel)[0] else VECTOR_CORES) if name.rstrip("_") == "cores" else ""

    def _tiling(self, job: Job, kernel: Declaration, part: range) -> tuple[str, str] | None:
        """The struct behind a pointer to bytes whose fields the inputs give, and its text if the file lacks one."""
        tokens = self.tokens
        name, words = tokens[outline.declared_at(tokens, part)].text, tokens.texts(part)
        if "*" not in words or not {"uint8_t", "void"} & set(words) or job.buffer(name) is not None:
            return None
        given = [key for key in (*job.launch.scalars, *job.scalars, *job.constants) if key.startswith(f"{name}.")]
        flat = [key for key in job.scalars if key.startswith(f"{name}_")] if "tiling" in name.lower() else []
        if not given and not flat:
            return None
        reach = self._reach(kernel)
        for at in reach:
            if tokens[at].text == "REGISTER_TILING_DEFAULT":
                return tokens.spelt(tokens.inside(at + 1)), ""
        named = {tokens[at].text for at in reach}
        if self._host and "tilex_tiling_type" in named:
            return self._host.default, ""
        wanted = [flat_name(key)[len(name) + 1 :] + "_" for key in (*given, *flat)]
        fitting = []
        for record, declaration in self._records.items():
            fields = outline.field_names(tokens, [declaration])
            has_methods = any(member.parameters_at >= 0 for member in declaration.members)
            if all(any(key.startswith(f"{field}_") for field in fields) for key in wanted):
                fitting.append((has_methods, record not in named, len(fields), record))
        if fitting and not (min(fitting)[0] and "tilex_tiling_type" in named):
            return min(fitting)[-1], ""
        if "tilex_tiling_type" not in named:
            raise InputError(f"no struct in the file has the fields given for {name}", tokens[part.start].loc)
        return "tilex_tiling_type", _made_struct(job, given, name)

    def _full_name(self, record: str) -> str:
        return self._records[record].scope + record if record in self._records else record

    def _respell(self, at: int, job: Job, tiling_types: list[str]) -> None:
        tokens = self.tokens
        token = tokens[at]
        if token.text == "__global__" or token.text in _SHAPES:
            token.spelling = ""
        elif token.text in _STATEMENT_MACROS:
            tokens.drop(range(at, tokens.after(at + 1)))
        elif token.text == "g_coreType":
            token.spelling = "AscendC::model::core_type()"
        elif token.text == "constexpr" and tokens[at - 1].text == "if":
            token.spelling = "" if "g_coreType" in tokens.texts(tokens.inside(at + 1)) else token.text
        elif token.text == "tilex_tiling_type":
            if not tiling_types:
                raise InputError("the inputs give no field of the tiling data", token.loc, 'name them as "tiling.n"')
            token.spelling = tiling_types[-1]
        elif token.text.startswith("DTYPE_"):
            types = {name.upper().replace("_", ""): dtype for name, dtype in job.dtypes.items()}
            dtype = types.get(token.text[6:].replace("_", ""))
            token.spelling = _TYPES[dtype.value] if dtype else token.text
        elif token.text == "<<<":
            self._respell_launch(at)

    def _respell_launch(self, at: int) -> None:
        tokens = self.tokens
        closings = (k for k in tokens.outer(range(at, len(tokens))) if tokens.texts(range(k, k + 4)) == [*">>>("])
        end, name_at = next(closings, None), edits.template_name(tokens, at)
        if end is not None and (kernel := self.kernels.get(tokens[name_at].text)):
            sizes = "".join(tokens[k].space + tokens[k].spelling for k in range(at + 1, end))
            tokens.drop(range(at, end + 3))
            span = range(edits.callee_start(tokens, name_at), tokens.after(end + 3))
            tokens.wrap(span, self._launch(kernel, sizes), "; })")


def _made_struct(job: Job, keys: list[str], name: str) -> str:
    """The tiling struct that the vendor's build would generate, from the launch file's fields."""
    fields: dict[str, tuple[str, int]] = {}
    for key in keys:
        if match := re.fullmatch(r"([A-Za-z_]\w*)(?:\[(\d{1,4})\])?", key[len(name) + 1 :], re.A):
            dtype = job.launch.scalars.get(key) or ("f32" if isinstance(job.scalar(key), float) else "u32")
            length = max(int(match[2] or -1) + 1, fields.get(match[1], ("", 0))[1])
            fields[match[1]] = _TYPES[dtype], length
    members = (f"{kind} {field}{f'[{length}]' if length else ''};" for field, (kind, length) in fields.items())
    return f"struct tilex_tiling_type {{ {' '.join(members)} }} ;"
