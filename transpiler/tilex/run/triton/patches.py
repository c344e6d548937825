"""Brings Triton's interpreter closer to compiled Triton, and makes it report stray accesses."""

import ast
import inspect
import math
from collections.abc import Callable, Iterator
from functools import wraps
from importlib import import_module
from typing import Any
from unittest.mock import patch

import ml_dtypes
import numpy as np
import triton.language as tl
from numpy.typing import NDArray
from triton.runtime import autotuner, interpreter

from tilex.ir.errors import InputError, RunError
from tilex.run.triton import operators

ROUTE = "Triton's interpreter, patched (CPU emulation)"
#: The name and size in bytes of each of the job's buffers, by address.
names: dict[int, tuple[str, int]] = {}
#: The same for all that the current launch was passed.
_passed: dict[int, tuple[str, int]] = {}
_BF16 = np.dtype(ml_dtypes.bfloat16)
_Builder = interpreter.InterpreterBuilder


def _around(owner: Any, name: str) -> Callable[[Callable[..., Any]], None]:
    """Replace a function by one that takes the original as its first argument."""

    def install(replacement: Callable[..., Any]) -> None:
        original = getattr(owner, name)
        setattr(owner, name, wraps(original)(lambda *args, **kwargs: replacement(original, *args, **kwargs)))

    return install


def _check(pointers: Any, mask: Any, verb: str) -> None:
    size = max(pointers.get_element_ty().primitive_bitwidth // 8, 1)
    stray = pointers.data[np.broadcast_to(mask, pointers.data.shape).astype(bool)]
    for start, (_, length) in _passed.items():
        if stray.size and length >= size:
            stray = stray[stray - np.uint64(start) > np.uint64(length - size)]
    if stray.size:
        address = int(stray[0])
        start = min(_passed, key=lambda start: abs(address - start))
        name, length = _passed[start]
        if length == 0:
            raise InputError(f"the kernel reaches {name}, which the inputs leave out")
        block = ", ".join(map(str, interpreter.interpreter_builder.grid_idx))
        place = f"element {(address - start) // size} of {name}, which has {length // size}"
        raise RunError("bounds", f"{verb} reaches {place} (program {block})")


def _guard_memory() -> None:
    @_around(interpreter.GridExecutor, "_init_args_hst")
    def note_tensors(original: Any, self: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = original(self, args, kwargs)
        _passed.clear()
        for name, value in [*zip(self.arg_names, args, strict=False), *kwargs.items()]:
            tensor = getattr(value, "base", value)
            if hasattr(tensor, "untyped_storage"):
                storage = tensor.untyped_storage()
                _passed[storage.data_ptr()] = (name, storage.nbytes())
        _passed.update(names)
        return args, kwargs

    @_around(_Builder, "create_masked_load")
    def load(original: Any, self: Any, pointers: Any, mask: Any, *rest: Any, **options: Any) -> Any:
        _check(pointers, mask.data, "a load")
        return original(self, pointers, mask, *rest, **options)

    @_around(_Builder, "create_masked_store")
    def store(original: Any, self: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        _check(pointers, mask.data, "a store")
        return original(self, pointers, value, mask, *rest)

    @_around(_Builder, "create_atomic_cas")
    def swap(original: Any, self: Any, pointers: Any, *rest: Any) -> Any:
        _check(pointers, True, "an atomic")
        return original(self, pointers, *rest)

    @_around(_Builder, "create_atomic_rmw")
    def update(original: Any, self: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        _check(pointers, mask.data, "an atomic")
        return original(self, op, pointers, value, mask, *rest)


def _add_bf16_atomically() -> None:
    @_around(_Builder, "create_atomic_rmw")
    def update(original: Any, self: Any, op: Any, pointers: Any, value: Any, mask: Any, *rest: Any) -> Any:
        if value.data.dtype != _BF16:
            return original(self, op, pointers, value, mask, *rest)
        # The only atomic that Triton has for bf16 is addition.
        old = np.zeros(value.data.shape, _BF16)
        for at in zip(*np.nonzero(np.broadcast_to(mask.data, old.shape)), strict=True):
            one = interpreter.TensorHandle(pointers.data[at].reshape(1), pointers.dtype)
            old[at] = self.create_load(one, None, None, False).data[0]
            total = np.array([old[at] + value.data[at]], _BF16)
            self.create_store(one, interpreter.TensorHandle(total, tl.bfloat16), None, None)
        return interpreter.TensorHandle(old, tl.bfloat16)


def _compute_in_bf16() -> None:
    """The interpreter holds bf16 as integers, and computes on those."""

    @_around(interpreter, "_get_np_dtype")
    def storage(original: Any, dtype: Any) -> Any:
        return _BF16 if dtype.scalar == tl.bfloat16 else original(dtype)

    def cast(self: Any, value: Any, dtype: Any) -> Any:
        data, wanted = value.data, interpreter._get_np_dtype(dtype)
        if _BF16 in (data.dtype, wanted):
            data = data.astype(np.float32)
        return interpreter.TensorHandle(data.astype(wanted), dtype.scalar)

    @_around(_Builder, "create_fp_to_fp")
    def convert(original: Any, self: Any, value: Any, dtype: Any, rounding: Any) -> Any:
        is_plain = not value.dtype.scalar.is_fp8() and not dtype.scalar.is_fp8()
        return (
            cast(self, value, dtype)
            if is_plain and "RTZ" not in str(rounding)
            else original(self, value, dtype, rounding)
        )

    @_around(_Builder, "create_dot")
    def dot(original: Any, self: Any, a: Any, b: Any, *rest: Any) -> Any:
        a, b = (cast(self, x, tl.float32) if x.data.dtype == _BF16 else x for x in (a, b))
        return original(self, a, b, *rest)

    _Builder.cast_impl = cast
    _Builder.get_bf16 = lambda self, value: interpreter.TensorHandle(np.array([value], _BF16), tl.bfloat16)


def _convert_fp8() -> None:
    """The interpreter neither rounds ties to even nor saturates, and sm_90 does both."""
    formats = {"fp8e4nv": ml_dtypes.float8_e4m3fn, "fp8e5": ml_dtypes.float8_e5m2}

    @_around(_Builder, "create_fp_to_fp")
    def convert(original: Any, self: Any, value: Any, dtype: Any, rounding: Any) -> Any:
        given, wanted = formats.get(value.dtype.scalar.name), formats.get(dtype.scalar.name)
        if given and not dtype.scalar.is_fp8():
            data = value.data.view(given).astype(np.float32).astype(interpreter._get_np_dtype(dtype))
        elif wanted and not value.dtype.scalar.is_fp8() and "RTZ" not in str(rounding):
            largest = float(ml_dtypes.finfo(wanted).max)  # type: ignore[no-untyped-call]
            floats = value.data.astype(np.float32)
            data = np.where(np.isnan(floats), 0x7F, floats.clip(-largest, largest).astype(wanted).view(np.uint8))
        else:
            return original(self, value, dtype, rounding)
        return interpreter.TensorHandle(data, dtype.scalar)


def _tensor(data: Any, dtype: Any, shape: Any = ()) -> Any:
    array = np.asarray(data).astype(interpreter._get_np_dtype(dtype)).reshape(shape or (1,))
    return tl.tensor(interpreter.TensorHandle(array, dtype), tl.block_type(dtype, list(shape)) if shape else dtype)


def _counter(*bounds: Any, step: Any = None, **hints: Any) -> Iterator[Any]:
    """A loop's counter as compiled code has it: a tensor of its bounds' type."""
    tensors = [interpreter.interpreter_semantic.to_tensor(bound) for bound in (*bounds, step) if bound is not None]
    dtype = tl.int32
    for tensor in tensors:
        dtype = interpreter.interpreter_semantic.integer_promote_impl(dtype, tensor.dtype)
    numbers = [int(tensor.handle.data.item()) for tensor in tensors]
    return (_tensor(k, dtype) for k in range(*([0] * (step is not None and len(bounds) == 1)), *numbers))


def _type_scalars() -> None:
    """The interpreter leaves float arguments and loop counters as Python's, which promote and divide otherwise."""

    @_around(interpreter, "_implicit_cvt")
    def argument(original: Any, value: Any) -> Any:
        return _tensor(value, tl.float32) if isinstance(value, float) else original(value)

    def visit_for(self: Any, node: ast.For) -> ast.AST:
        if isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func).split(".")[-1] == "range":
            node.iter.func = ast.Name("tilex_counter", ast.Load())
        visited: ast.AST = self.generic_visit(node)
        return visited

    interpreter.tilex_counter = _counter
    interpreter.ASTTransformer.visit_For = visit_for

    @_around(_Builder, "create_splat")
    def splat(original: Any, self: Any, kind: Any, scalar: Any) -> Any:
        """The interpreter gives a comparison the type of its operands."""
        is_test = scalar.data.dtype == np.bool_
        return original(self, kind, interpreter.TensorHandle(scalar.data, tl.int1) if is_test else scalar)


def _each(function: Callable[[float], float]) -> Callable[[NDArray[Any]], NDArray[Any]]:
    return np.vectorize(function, otypes=[np.float64])


_LIBDEVICE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "copysign", "hypot")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt", "cbrt")},
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "rint", "fmod", "abs", "fmax", "fmin")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ["sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh"]},
    **{name: getattr(np, name) for name in ("isnan", "isinf", "signbit")},
    **dict.fromkeys(("pow", "fast_powf"), np.power),
    **dict.fromkeys(("div_rn", "fast_dividef"), np.divide),
    **dict.fromkeys(("fma", "fma_rn"), lambda x, y, z: x * y + z),
    **dict.fromkeys(("rsqrt", "rsqrt_rn"), lambda x: 1 / np.sqrt(x)),
    **{f"fast_{name}f": getattr(np, name) for name in ["sin", "cos", "tan", "tanh", "exp", "log", "log2", "log10"]},
    "add_rn": np.add,
    "sub_rn": np.subtract,
    "mul_rn": np.multiply,
    "sqrt_rn": np.sqrt,
    "rcp_rn": np.reciprocal,
    "nearbyint": np.rint,
    "llrint": np.rint,
    "float2int_rn": np.rint,
    "finitef": np.isfinite,
    "exp10": lambda x: 10**x,
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "saturatef": lambda x: np.fmin(np.fmax(x, 0), 1),
    "ldexp": lambda x, power: x * np.exp2(power),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
}
_BIT_COUNTS: dict[str, Callable[[int, int], int]] = {
    "popc": lambda x, bits: x.bit_count(),
    "clz": lambda x, bits: bits - x.bit_length(),
    "ffs": lambda x, bits: (x & -x).bit_length(),
}
_RESULTS = {
    **dict.fromkeys(("isnan", "isinf", "finitef"), tl.int1),
    **dict.fromkeys(("signbit", "float2int_rn", *_BIT_COUNTS), tl.int32),
    "llrint": tl.int64,
}


def _library_function(name: str) -> Callable[..., Any]:
    def call(*operands: Any) -> Any:
        tensors = [interpreter.interpreter_semantic.to_tensor(operand) for operand in operands]
        arrays, dtype = [tensor.handle.data for tensor in tensors], tensors[0].dtype.scalar
        if name in _BIT_COUNTS:
            bits = dtype.primitive_bitwidth
            result = np.vectorize(lambda x: _BIT_COUNTS[name](int(x) % (1 << bits), bits))(arrays[0])
        elif name not in _LIBDEVICE:
            raise NotImplementedError(f"the CPU emulation has no libdevice.{name}")
        elif any(tensor.dtype.scalar in (tl.float16, tl.bfloat16) for tensor in tensors):
            raise TypeError(f"libdevice.{name} takes no 16-bit floats")
        else:
            result = _LIBDEVICE[name](*(a if name == "abs" else a.astype(np.float64) for a in arrays))
        return _tensor(result, _RESULTS.get(name, dtype), result.shape if any(t.shape for t in tensors) else ())

    return call


def _provide_libdevice() -> None:
    for module in map(import_module, ("triton.language.extra.libdevice", "triton.language.extra.cuda.libdevice")):
        for name, item in list(vars(module).items()):
            if callable(item) and not name.startswith("_"):
                setattr(module, name, _library_function(name))


def _reduce_by_halves() -> None:
    """The interpreter calls a custom combiner once an element. Call it on whole tiles, unless it branches."""

    def branch(tensor: Any) -> bool:
        if tensor.handle.data.size > 1:
            raise ValueError("the combiner branches on its operands")
        return bool(tensor.handle.data)

    @_around(interpreter.ReduceOps, "generic_reduce")
    def reduce(original: Any, self: Any, inputs: Any) -> Any:
        tensors, axis = self.unravel(inputs, self.axis)
        dtypes = [tensor.dtype for tensor in tensors]
        arrays = [np.moveaxis(tensor.handle.data, axis, 0) for tensor in tensors]
        with (
            patch.object(interpreter, "_patch_lang_tensor", lambda *_: None),
            patch.object(tl.tensor, "__bool__", branch),
        ):
            try:
                while len(arrays[0]) > 1:
                    halves = [self.to_tensor(a[k::2], t) for k in (0, 1) for a, t in zip(arrays, dtypes, strict=True)]
                    combined = self.combine_fn.fn(*halves)
                    arrays = [tensor.handle.data for tensor in (combined if len(dtypes) > 1 else [combined])]
            except Exception:
                arrays = []
        if not arrays:
            return original(self, inputs)
        shape = np.zeros(inputs[0].handle.data.shape, bool).any(self.axis, keepdims=self.keep_dims).shape
        return [_tensor(array, dtype, shape) for array, dtype in zip(arrays, dtypes, strict=True)]


def _admit_vendor_hints() -> None:
    """Forks of Triton give a config more scheduling options, none of which changes what a kernel computes."""
    known = inspect.signature(autotuner.Config).parameters

    @_around(autotuner.Config, "__init__")
    def config(original: Any, self: Any, *args: Any, **options: Any) -> None:
        original(self, *args, **{key: value for key, value in options.items() if key in known})


def _follow_aliases() -> None:
    """A launch replaces the functions of `tl`, which a global such as `exp = tl.exp` does not see."""

    def late(owner: Any, name: str) -> Callable[..., Any]:
        return lambda *args, **kwargs: getattr(owner, name)(*args, **kwargs)

    stand_ins = {
        item: late(owner, name)
        for owner in (tl.math, tl)
        for name, item in vars(owner).items()
        if inspect.isfunction(item)
    }

    @_around(interpreter.FunctionRewriter, "rewrite_ast")
    def rewrite(original: Any, self: Any) -> Any:
        scope = self.fn.__globals__
        if not scope["__name__"].startswith("triton."):
            functions = [(name, item) for name, item in scope.items() if inspect.isfunction(item)]
            scope.update({name: stand_ins[item] for name, item in functions if item in stand_ins})
        return original(self)


def _run_launches_in_turn() -> None:
    """No launch overlaps another here, so none has to wait for one."""
    for cuda in (tl.extra.cuda, import_module("triton.language.extra.cuda")):  # Triton makes the module twice
        vars(cuda).update(dict.fromkeys(("gdc_wait", "gdc_launch_dependents"), lambda: None))


def install(traps: bool = True) -> None:
    _add_bf16_atomically()
    if traps:
        _guard_memory()
    _compute_in_bf16()
    _convert_fp8()
    _type_scalars()
    operators.install()
    _provide_libdevice()
    _reduce_by_halves()
    _admit_vendor_hints()
    _follow_aliases()
    _run_launches_in_turn()
    # With nothing to time, the first config that survives pruning wins.
    autotuner.Autotuner._bench = lambda *args, **kwargs: [0.0] * 3
