"""Structured per-thread code to lock-step IR. A lifter drives a `Builder`; nothing here knows a language."""
