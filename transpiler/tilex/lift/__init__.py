"""Lifters: source text to IR as written."""
