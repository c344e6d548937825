"""MSL on a Mac's own GPU, through pyobjc-framework-Metal. tilex's tests run this only against a mock of that."""

import sys


def is_mac() -> bool:
    """There `--gpu` means Metal, and elsewhere NVIDIA."""
    return sys.platform == "darwin"
