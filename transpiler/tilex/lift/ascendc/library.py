"""What `kernel_operator.h` declares: its macros, its parameter structs, and the C++ in `library.h`."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tilex.ir.ops import PIPES
from tilex.ir.types import BF16, F16
from tilex.lift.cpp.ctype import SCALARS, CType
from tilex.lift.cpp.preprocess import Token, plain_tokens
from tilex.lift.cpp.scopes import Scope, declare
from tilex.lift.cpp.syntax import Tree
from tilex.lift.cpp.typenames import STANDARD_TYPES

TYPES: dict[str, CType] = STANDARD_TYPES | {"half": SCALARS[F16], "float16_t": SCALARS[F16]}
TYPES["bfloat16_t"] = SCALARS[BF16]
#: The struct that `GET_TILING_DATA` unpacks, and the alias by which a file says which that is.
TILING_TYPE, REGISTERED_TILING = "__Tiling", "__RegisteredTiling"
#: The vendor's headers, which need not be on this machine.
VENDOR_HEADERS = re.compile(
    r"(kernel_operator\w*|kernel_utils|kernel_tpipe|acl\w*|(acl|lib|register|kernel_tiling|basic_api|adv_api)/.*|(tiling/)?platform/.*|tiling/tiling_api)\.h"
)

_NOTHING = "__aicore__ __vector__ __cube__ __gm__ __ubuf__ __cbuf__ __restrict __restrict__ __forceinline__ __inline__"
MACROS = dict.fromkeys(_NOTHING.split(), "") | {
    "__CCE_AICORE__": "220",
    "__NPU_ARCH__": "2201",
    "__CCE__": "1",
    "__cplusplus": "201703L",
    "GM_ADDR": "uint8_t *",
    "__mix__(cubes, vectors)": "__mix_##cubes##_##vectors",
    "ASCEND_IS_AIV": "constexpr (!__is_cube())",
    "ASCEND_IS_AIC": "constexpr (__is_cube())",
    "ASCEND_IS_NOT_AIV": "ASCEND_IS_AIC",
    "ASCEND_IS_NOT_AIC": "ASCEND_IS_AIV",
    "g_coreType": "(__is_cube() ? AIC : AIV)",
    "KERNEL_TASK_TYPE_DEFAULT(type)": "__task_type(type)",
    "TILING_KEY_VAR": "__tiling_key()",
    "TILING_KEY_IS(key)": "(__tested_key(key), TILING_KEY_VAR == (key))",
    "REGISTER_TILING_DEFAULT(type)": f"using {REGISTERED_TILING} = type",
    "GET_TILING_DATA(name, address)": f"{TILING_TYPE} name = *({TILING_TYPE} *)(address)",
    "GET_TILING_DATA_WITH_STRUCT(type, name, address)": "type name = *(type *)(address)",
    "GET_TILING_DATA_MEMBER(type, member, name, address)": "auto name = ((type *)(address))->member",
    "REGISTER_TILING_FOR_TILINGKEY(...)": "",
    "BEGIN_TILING_DATA_DEF(name)": "struct name {",
    "TILING_DATA_FIELD_DEF(type, name)": "type name",
    "TILING_DATA_FIELD_DEF_ARR(type, count, name)": "type name[count]",
    "TILING_DATA_FIELD_DEF_STRUCT(type, name)": "type name",
    "END_TILING_DATA_DEF": "}",
    "REGISTER_TILING_DATA_CLASS(...)": "",
    "likely(x)": "(x)",
    "unlikely(x)": "(x)",
    "INFINITY": "__limit<float>(2)",
    "NAN": "__limit<float>(3)",
    "__builtin_inff()": "INFINITY",
    "__builtin_nanf(payload)": "NAN",
    "__builtin_bit_cast(type, value)": "__bit_cast<type>(value)",
    "FLT_MAX": "3.402823466e+38f",
    "FLT_MIN": "1.175494351e-38f",
    "FLT_EPSILON": "1.192092896e-07f",
    "INT32_MAX": "2147483647",
    "INT32_MIN": "(-2147483647 - 1)",
    "INT64_MAX": "9223372036854775807l",
    "INT64_MIN": "(-9223372036854775807l - 1)",
    "INT16_MAX": "32767",
    "UINT16_MAX": "65535",
    "UINT8_MAX": "255",
    "UINT32_MAX": "4294967295u",
    "UINT64_MAX": "18446744073709551615ul",
}
#: The words that state how many cube and vector cores a block has.
SHAPES = {"KERNEL_TYPE_AIC_ONLY": (1, 0), "KERNEL_TYPE_AIV_ONLY": (0, 1), "KERNEL_TYPE_MIX_AIV_1_0": (0, 1)}
SHAPES |= {word.format(n): (1, n) for n in range(3) for word in ("__mix_1_{}", "KERNEL_TYPE_MIX_AIC_1_{}")}
SHAPES["__mix_0_1"] = 0, 1
#: Parts of the vendor's library that tilex does not lift, by the names that bring them in.
MISSING = {
    r"Matmul(Type|Impl)?|TCubeTiling|REGIST_MATMUL_OBJ": "the Matmul object",
    r"Mc2\w+Tiling|Hccl\w*|GetHcclContext": "communication between devices",
    r"(Mrg|Rp)?Sort(4|16|32)?(Info)?|Proposal\w+|TopK": "sorting",
    r"RegTensor|MicroAPI": "the register-level API",
}
EVENTS = [(source, target) for source in PIPES for target in PIPES]


@dataclass(frozen=True)
class Params:
    """A parameter struct: `type name = default` for each field, and the fields that each constructor takes."""

    declarations: str
    #: A number stands for that many of the first fields.
    takes: tuple[int | str, ...]

    @property
    def fields(self) -> dict[str, tuple[str, int]]:
        parts = (item.replace("=", " ").split() for item in self.declarations.split(","))
        return {name: (kind, int(default[0]) if default else 0) for kind, name, *default in parts}

    @property
    def constructors(self) -> list[list[str]]:
        return [list(self.fields)[:item] if isinstance(item, int) else item.split() for item in self.takes]


PARAMS = {
    "DataCopyParams": Params("uint16_t blockCount=1, uint16_t blockLen, uint16_t srcStride, uint16_t dstStride", (4,)),
    "DataCopyExtParams": Params(
        "uint16_t blockCount=1, uint32_t blockLen, uint32_t srcStride, uint32_t dstStride, uint32_t rsv", (5,)
    ),
    "DataCopyPadParams": Params("bool isPad, uint8_t leftPadding, uint8_t rightPadding, uint64_t paddingValue", (4,)),
    "DataCopyPadExtParams": Params("bool isPad, uint8_t leftPadding, uint8_t rightPadding, T paddingValue", (4,)),
    "UnaryRepeatParams": Params(
        "uint16_t dstBlkStride=1, uint16_t srcBlkStride=1, uint8_t dstRepStride=8, uint8_t srcRepStride=8", (4,)
    ),
    "BinaryRepeatParams": Params(
        "uint8_t dstBlkStride=1, uint8_t src0BlkStride=1, uint8_t src1BlkStride=1,"
        "uint8_t dstRepStride=8, uint8_t src0RepStride=8, uint8_t src1RepStride=8",
        (6,),
    ),
    "CopyRepeatParams": Params(
        "uint16_t dstStride=1, uint16_t srcStride=1, uint16_t dstRepeatSize=8, uint16_t srcRepeatSize=8", (4,)
    ),
    "BrcbRepeatParams": Params("uint16_t dstBlkStride=1, uint16_t dstRepStride=8", (2,)),
    "GatherMaskParams": Params(
        "uint8_t src0BlockStride=1, uint16_t repeatTimes, uint16_t src0RepeatStride=8, uint8_t src1RepeatStride=8", (4,)
    ),
    "CumSumInfo": Params("uint32_t outter, uint32_t inner", (2,)),
    "SumParams": Params("uint32_t outter=1, uint32_t inner, uint32_t n", (3,)),
    "Nd2NzParams": Params(
        "uint16_t ndNum, uint16_t nValue, uint16_t dValue, uint16_t srcNdMatrixStride, uint16_t srcDValue,"
        "uint16_t dstNzC0Stride, uint16_t dstNzNStride, uint16_t dstNzMatrixStride",
        (8,),
    ),
    "LoadData2dTransposeParams": Params(
        "uint16_t startIndex, uint8_t repeatTimes, uint16_t srcStride, uint16_t dstGap, uint16_t dstFracGap,"
        "uint8_t addrMode",
        (5, 6),
    ),
    "LoadData2DParams": Params(
        "uint16_t startIndex, uint8_t repeatTimes, uint16_t srcStride, uint8_t sid, uint16_t dstGap,"
        "bool ifTranspose, uint8_t addrMode",
        (7,),
    ),
    "InitConstValueParams": Params(
        "uint16_t repeatTimes, uint16_t blockNum, uint16_t dstGap, T initValue", (4, "repeatTimes initValue")
    ),
    "MmadParams": Params(
        "uint16_t m, uint16_t n, uint16_t k, uint8_t unitFlag, bool cmatrixSource, bool cmatrixInitVal=1,"
        "bool isBias, bool kDirectionAlign",
        (6,),
    ),
    "FixpipeParamsV220": Params(
        "uint16_t nSize, uint16_t mSize, uint16_t srcStride, uint32_t dstStride, bool reluEn, QuantMode_t quantPre,"
        "uint64_t deqScalar, uint16_t ndNum=1, uint16_t srcNdStride, uint16_t dstNdStride, uint8_t unitFlag,"
        "bool isChannelSplit",
        (5, 11, 12),
    ),
}


def _struct_text(name: str, params: Params) -> str:
    fields = params.fields
    lines = [f"{kind} {field} = ({kind}){default};" for field, (kind, default) in fields.items()]
    for taken in ([], *params.constructors):
        arguments = ", ".join(f"{fields[field][0]} {field}_" for field in taken)
        lines.append(f"{name}({arguments}){' : ' * bool(taken)}{', '.join(f'{f}({f}_)' for f in taken)} {{}}")
    head = "template <typename T> " * any(kind == "T" for kind, _ in fields.values())
    return f"{head}struct {name} {{ {' '.join(lines)} }};"


@cache
def _text() -> str:
    events = ", ".join(f"{source}_{target}" for source, target in EVENTS)
    structs = "\n".join(_struct_text(name, params) for name, params in PARAMS.items())
    written = Path(__file__).with_name("library.h").read_text(encoding="utf-8")
    return f"enum class HardEvent {{ {events} }};\n{written}\n{structs}\nusing LoadData2dParams = LoadData2DParams;"


@cache
def _type_names() -> frozenset[str]:
    return frozenset([*TYPES, TILING_TYPE, *re.findall(r"(?:struct|class|enum|using) ([A-Z]\w+|\w+_t)\b", _text())])


def _is_type(name: str) -> bool:
    return name in _type_names() or name.startswith("DTYPE_")


def parse(tokens: Sequence[Token]) -> Tree:
    return Tree(
        tokens, dict.fromkeys(("__global__", *(word for word in SHAPES if word.startswith("__"))), "inline"), _is_type
    )


@cache
def library() -> tuple[Tree, Scope]:
    tree, scope = parse(plain_tokens(_text(), "<kernel_operator.h>")), Scope(is_namespace=True)
    declare(scope, tree.root)
    return tree, scope


def file_scope() -> Scope:
    """An empty file's scope. It sees the library with or without `AscendC::`, and may add to that namespace."""
    shared = library()[1]
    scope = Scope(shared, is_namespace=True)
    for name in ("AscendC", "std"):
        namespace = scope.names[name] = Scope(scope, used=[shared], is_namespace=True, has_builtins=True)
        namespace.names["Std"] = Scope(scope, used=[shared], is_namespace=True, has_builtins=True)
    return scope
