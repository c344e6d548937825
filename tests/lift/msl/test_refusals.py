"""What tilex does not lift is refused with its line, and input past a limit is refused too."""

import pytest

import metal
from tilex.ir.errors import InputError, UnsupportedError
from tilex.ir.languages import Source
from tilex.lift.module import open_module

LOAD = "atomic_load_explicit(a, memory_order_relaxed)"
SWAP = "atomic_compare_exchange_weak_explicit(a, &old, {}, memory_order_relaxed, memory_order_relaxed)"


def kernel(statement, before=""):
    """The statement stands on line 5, and what comes before the kernel on line 3."""
    return (
        f"{before}\nkernel void k(device float *y, device atomic_uint *a, uint t [[thread_position_in_grid]]) {{\n"
        f"{statement}\n}}"
    )


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (kernel("goto end; end: return;"), 5, "goto"),
        (kernel("y[t] = mystery(1);"), 5, "mystery"),
        (kernel("mpp::tensor_ops::matmul2d_descriptor shape;"), 5, "Metal 4 tensor"),
        (kernel("f();", "void f() { sampler nearest; }"), 3, "texture or sampler"),
        (kernel("double d = 1;"), 5, "double"),
        (kernel("y[t] = (ulong)y;"), 5, "address of y"),
        (kernel("*(device float *)(ulong)t = 1;"), 5, "pointer made from an integer"),
        (kernel("float4 v = {1.0f};"), 5, "one number in braces"),
        (kernel("float v[t];"), 5, "not a constant"),
        (kernel(f"uint old = {LOAD}; while (!{SWAP.format('old * 3')}) {{}}"), 5, "compare-and-swap"),
        (kernel(f"uint old = 0; while (!{SWAP.format('1')}) {{}}"), 5, "compare-and-swap"),
        (kernel(f"uint old = {LOAD}; y[t] = old; while (!{SWAP.format('old + 1')}) {{}}"), 5, "compare-and-swap"),
        (kernel("B b;", "struct B { uint low : 4; };"), 3, "bit-field"),
        (kernel("y[t] = f(t);", "int f(int n) { return n ? f(n - 1) : 0; }"), 3, "nest over"),
        (kernel("y[t] = count;", "int count = 0;"), 3, "mutable global"),
        ("kernel void k(texture2d<float, access::read> image [[texture(0)]]) {}", 3, "texture"),
        ("struct A { device float *y; };\nkernel void k(constant A &a) {}", 4, "pointers inside"),
        ("template <typename T>\nkernel void k(device T *y) {}", 4, "template parameter T"),
    ],
)
def test_unsupported(text, line, words):
    with pytest.raises(UnsupportedError, match=words) as caught:
        metal.lifted(text)
    assert caught.value.loc.line == line and caught.value.remedy


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (kernel("y[t] = 1 +;"), 5, "syntax error"),
        (kernel("y[t] = (1;"), 6, "closes nothing"),
        (kernel("const int c = 1; c = 2;"), 5, "const"),
        (kernel("float4 v = float4(1) + int4(1);"), 5, "no operator"),
        (kernel("y[t] = float2(1).z;"), 5, "no member z"),
        (kernel("y[t] = as_type<float>(half(1));"), 5, "as_type"),
        (kernel("static_assert(sizeof(float3) == 12);"), 5, "static_assert"),
        (kernel("y[t] = 1.5.2;"), 5, "not a valid number"),
        (kernel("/* never closed"), 5, "never closed"),
        (kernel("", '#include "missing.h"'), 3, "missing.h"),
        (kernel("", "#error stop"), 3, "stop"),
    ],
)
def test_malformed(text, line, words):
    with pytest.raises(InputError, match=words) as caught:
        metal.lifted(text)
    assert caught.value.loc.line == line


def test_what_is_never_reached_need_not_lift():
    text = kernel(
        "if (sizeof(t) == 8) goto end; end2(y);", "void end2(device float *y) { *y = 1; } void unused() { throw 1; }"
    )
    assert len(metal.lifted(text).body) == 1


DOUBLING = "".join(f"#define M{k + 1} M{k} M{k}\n" for k in range(40))
CALLS = "".join(f"int f{k + 1}(int v) {{ return f{k}(v) + f{k}(v + 1); }}\n" for k in range(40))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        pytest.param(f"#define M0 x\n{DOUBLING}M40", "macro expands past", id="macros"),
        pytest.param(kernel(f"y[t] = {'(' * 5000}1{')' * 5000};"), "brackets nest", id="brackets"),
        pytest.param(kernel(f"y[t] = {'-' + ' -' * 20000}1;"), "nests too deeply", id="operators"),
        pytest.param(kernel(f"{'array<' * 5000}int{', 1>' * 5000} v;"), "templates nest", id="template arguments"),
        pytest.param(kernel("S<1> s;", "template <int N> struct S { S<N + 1> next; };"), "nest over", id="instances"),
        pytest.param(kernel("float v[1 << 30];"), "scalars", id="array"),
        pytest.param(kernel("y[t] = f40(t);", f"int f0(int v) {{ return v; }}\n{CALLS}"), "inlines over", id="calls"),
    ],
)
def test_limits(text, words, monkeypatch):
    monkeypatch.setattr("tilex.lift.cpp.context.MAX_CALLS", 1000)
    with pytest.raises((InputError, UnsupportedError), match=words):
        metal.lifted(text)


def test_an_include_loop(tmp_path):
    (path := tmp_path / "self.metal").write_text('#include "self.metal"\n')
    with pytest.raises(InputError, match="includes nest"):
        open_module(Source(path, "msl"))
