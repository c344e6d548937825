"""The programs that an output can be written for. Each has a module here with `emit(checked, target)`."""

#: The targets of each host.
HOSTS = {"torch": ("triton", "tilelang", "msl"), "mlx": ("msl",), "torch-npu": ("ascendc",)}
#: The hosts that cannot update an array, and take kernels from `rewrite.fresh`.
IMMUTABLE = ("mlx",)
