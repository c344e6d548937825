"""Triton as a library offers it that can also be imported without it."""

import types

import a_package_that_needs_a_gpu

HAS_TRITON = a_package_that_needs_a_gpu.probe()
if HAS_TRITON:
    import triton
    import triton.language as tl
else:
    triton = types.ModuleType("triton")
    tl = types.ModuleType("tl")


def wrapped(kernel):
    return a_package_that_needs_a_gpu.Launcher(kernel)
