"""Raising to a tile program, and fitting that to a device."""
