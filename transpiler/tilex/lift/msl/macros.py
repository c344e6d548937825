"""The macros that Metal's compiler and standard library define."""

import math

from tilex.ir.types import BF16, F16, F32, DType

_CONSTANTS = {
    "E": math.e,
    "LOG2E": math.log2(math.e),
    "LOG10E": math.log10(math.e),
    "LN2": math.log(2),
    "LN10": math.log(10),
    "PI": math.pi,
    "PI_2": math.pi / 2,
    "PI_4": math.pi / 4,
    "1_PI": 1 / math.pi,
    "2_PI": 2 / math.pi,
    "2_SQRTPI": 2 / math.sqrt(math.pi),
    "SQRT2": math.sqrt(2),
    "SQRT1_2": math.sqrt(0.5),
}
#: For each float type: the prefix of its macros, its literal suffix, its bits of precision and its greatest exponent.
_FLOATS = {F32: ("FLT", "f", 24, 127), F16: ("HALF", "h", 11, 15), BF16: ("BFLT", "bf", 8, 127)}
#: For each integer type: its bits, and the suffixes of its signed and unsigned limits.
_INTEGERS = {"CHAR": (8, "", ""), "SHRT": (16, "", ""), "INT": (32, "", "u"), "LONG": (64, "l", "ul")}


def float_limits(dtype: DType) -> dict[str, float]:
    precision, exponent = _FLOATS[dtype][2:]
    epsilon, least = 2.0 ** (1 - precision), 2.0 ** (1 - exponent)
    most = (2 - epsilon) * 2.0**exponent
    return {
        "min": least,
        "max": most,
        "lowest": -most,
        "epsilon": epsilon,
        "denormal": least * epsilon,
        "digits": precision,
    }


def _limits() -> dict[str, str]:
    macros: dict[str, str] = {}
    for dtype, (name, suffix, precision, exponent) in _FLOATS.items():
        macros |= {
            f"{name}_{key.upper()}": f"{float_limits(dtype)[key]!r}{suffix}" for key in ("min", "max", "epsilon")
        }
        macros |= {f"{name}_MANT_DIG": str(precision), f"{name}_MAX_EXP": str(exponent + 1), f"{name}_RADIX": "2"}
    for c_name, (bits, signed, unsigned) in _INTEGERS.items():
        most = f"{2 ** (bits - 1) - 1}{signed}"
        for name in (c_name, f"INT{bits}"):
            macros |= {f"{name}_MAX": most, f"{name}_MIN": f"(-{most} - 1)", f"U{name}_MAX": f"{2**bits - 1}{unsigned}"}
    return macros


MACROS = {
    "__METAL__": "1",
    "__METAL_VERSION__": "320",
    "__HAVE_BFLOAT__": "1",
    "__cplusplus": "201402L",
    "__has_include(name)": "0",
    "METAL_FUNC": "inline",
    "METAL_ASM": "",
    "NULL": "nullptr",
    "assert(...)": "((void)0)",
    "CHAR_BIT": "8",
    "SCHAR_MAX": "127",
    "SCHAR_MIN": "(-128)",
    "SIZE_MAX": "ULONG_MAX",
    "INFINITY": "__builtin_inff()",
    "NAN": "__builtin_nanf()",
    "HUGE_VALF": "INFINITY",
    "HUGE_VALH": "half(INFINITY)",
    "HUGE_VALBF": "bfloat(INFINITY)",
    "MAXFLOAT": "FLT_MAX",
    "MAXHALF": "HALF_MAX",
    "MAXBFLOAT": "BFLT_MAX",
    **dict.fromkeys(("__METAL_FAST_MATH__", "__METAL_PRECISE_MATH__", "__METAL_MAYBE_FAST_MATH__"), "0"),
    **{f"M_{name}_{suffix}": f"{value!r}{suffix}" for name, value in _CONSTANTS.items() for suffix in ("F", "H")},
    **_limits(),
}
