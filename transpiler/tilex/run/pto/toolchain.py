"""The real tools, for users who have them: ptoas on PATH, and pto-isa's CPU simulation under PTO_ISA_ROOT."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tilex.ir.errors import InputError, Loc, ToolchainError, read_text
from tilex.run import native
from tilex.run.job import Array, Compiled, Job
from tilex.run.pto.memory import View

_MAIN = """
template <class... Parameters>
static void tilex_launch(void (*kernel)(Parameters...)) {{
    static const char* names[] = {{{names}}};
    int k = 0;
    auto next = [&]<class T>(T*) {{
        if constexpr (std::is_pointer_v<T>) return T(tilex::buffer(names[k++]));
        else return tilex::number<T>(names[k++]);
    }};
    std::tuple<Parameters...> arguments{{next((Parameters*)nullptr)...}};
    for (tilex_block = 0; tilex_block < tilex::number<int64_t>("@blocks"); tilex_block++) {{
        std::vector<std::jthread> cores;
        for (int core = 0; core < {cores}; core++)
            cores.emplace_back([&, core] {{ tilex_core = core, std::apply(kernel, arguments); }});
    }}
}}
int main(int, char** argv) {{ tilex::start(argv); tilex_launch(&{kernel}); tilex::finish(); }}
"""
_PREAMBLE = """#include <cstdint>
#include <semaphore>
#include <thread>
#include <tuple>
#include <vector>
#include "pto/pto-inst.hpp"
#include "tilex_host.h"
static int64_t tilex_block;
#define get_block_idx() tilex_block
#define get_block_num() tilex::number<int64_t>("@blocks")
// The simulation has no flags between cores. Core 0 is a block's cube core, and each core is a thread.
static thread_local int tilex_core;
static struct { std::counting_semaphore<> count{0}; } tilex_flags[3][3][16];
template <class Act> void tilex_partners(Act act) {
    for (int other = 0; other < 3; other++) if (!other != !tilex_core) act(other);
}
#define get_subblockid() (tilex_core == 2)
#define set_ffts_base_addr(address)
#define getFFTSMsg(mode, flag) (flag)
#define ffts_cross_core_sync(pipe, id) tilex_partners([&](int k) { tilex_flags[tilex_core][k][id].count.release(); })
#define wait_flag_dev(id) tilex_partners([&](int k) { tilex_flags[k][tilex_core][id].count.acquire(); })
"""
_SECTION = re.compile(r"#if defined\((__DAV_(CUBE|VEC)__)\)(.*?)#endif // \1", re.S)


def has_assembler() -> bool:
    return shutil.which("ptoas") is not None


def has_simulator() -> bool:
    return has_assembler() and bool(os.environ.get("PTO_ISA_ROOT"))


def assemble(job: Job) -> tuple[str, Compiled]:
    """The C++ that ptoas makes of a file."""
    tool = shutil.which("ptoas")
    if tool is None:
        raise ToolchainError("ptoas was not found", remedy="build github.com/hw-native-sys/PTOAS and put it on PATH")
    text = read_text(job.source.path)
    # Only this level takes tiles with addresses, and it takes no others.
    level = ["--pto-level=level3"] if re.search(r"\balloc_tile\s+addr\b", text) else []
    with tempfile.TemporaryDirectory(prefix="tilex-") as folder:
        unit, product = Path(folder, "kernel.pto"), Path(folder, "kernel.cpp")
        unit.write_text(text, encoding="utf-8")
        command = [tool, str(unit), "--pto-arch=a3", "--enable-insert-sync", *level, "-o", str(product)]
        try:
            done = native.call(command, native.BUILD_SECONDS)
        except subprocess.TimeoutExpired as error:
            raise InputError(f"ptoas ran past the limit of {native.BUILD_SECONDS} s", job.loc) from error
        complaint = re.search(r"^(?:.*?:(\d+):\d+\)?: )?error: (.*)$", done.stderr, re.M)
        if done.returncode or complaint or not product.exists():
            cause, line = (complaint[2], complaint[1]) if complaint else (done.stderr.strip()[-600:], 0)
            raise InputError(f"ptoas rejects the kernel: {cause}", Loc(job.loc.file, int(line or 0)))
        return read_text(product), Compiled("ptoas for a3", tuple(re.findall(r"warning: (.*)", done.stderr)))


def simulate(job: Job, name: str, arguments: Mapping[str, Any], blocks: int) -> dict[str, Array]:
    """The job's buffers after pto-isa has run a function, on the arguments that the interpreter would take."""
    include = Path(os.environ["PTO_ISA_ROOT"], "include")
    if not (include / "pto" / "pto-inst.hpp").is_file():
        raise ToolchainError("PTO_ISA_ROOT names no checkout of pto-isa", remedy="correct it, or unset it")
    if not re.fullmatch(r"\w+", name, re.A):
        raise InputError(f"{name} is no name that C++ can call", job.loc)
    slots = {f"a{k}": value for k, value in enumerate(arguments.values())}
    arrays = {slot: v.buffer.array for slot, v in slots.items() if isinstance(v, View) and v.buffer.array is not None}
    numbers = {slot: value or 0 for slot, value in slots.items() if not isinstance(value, View)}
    code, is_mixed = assemble(job)[0], "pto.set_ffts" in read_text(job.source.path)
    if is_mixed:
        code = _SECTION.sub(lambda match: f"if ({'!' * (match[2] == 'CUBE')}tilex_core) {{{match[3]}}}", code)
    main = _MAIN.format(
        cores=3 if is_mixed else 1, names="".join(f'"{slot}", ' for slot in slots) + "nullptr", kernel=name
    )
    flags = [f"-I{include}", "-D__CPU_SIM", "-D__DAV_VEC__", "-D__DAV_CUBE__", "-std=gnu++23", "-pthread"]
    try:
        built = native.build(_PREAMBLE + code + main, flags, job.loc)
    except InputError as error:
        raise InputError(
            error.message, job.loc, "pto-isa needs GCC 14: name it in CXX, or unset PTO_ISA_ROOT"
        ) from None
    after = native.execute(built, arrays, numbers | {"@blocks": blocks}, job.loc)
    for slot, array in arrays.items():
        array[...] = after[slot]
    return job.buffers
