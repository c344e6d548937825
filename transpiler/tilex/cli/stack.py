"""Room for the compiler to recurse through deeply nested sources."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_STACK_BYTES, _USUAL_BYTES = 64 << 20, 8 << 20
#: The most C stack that one Python call is taken to need.
_FRAME_BYTES = 2 << 10


def _stack_bytes() -> int:
    if sys.platform == "linux":  # where the main thread's stack grows to a limit set after it started
        import resource
        import threading

        with suppress(ValueError, OSError):
            soft, hard = resource.getrlimit(resource.RLIMIT_STACK)
            if threading.current_thread() is threading.main_thread():
                if 0 <= soft < _STACK_BYTES:
                    resource.setrlimit(resource.RLIMIT_STACK, (_STACK_BYTES, hard))
                return _STACK_BYTES
    return _USUAL_BYTES


@contextmanager
def deep_stack() -> Iterator[None]:
    before = sys.getrecursionlimit()
    sys.setrecursionlimit(max(before, _stack_bytes() // _FRAME_BYTES))
    try:
        yield
    finally:
        sys.setrecursionlimit(before)
