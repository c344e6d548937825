"""Emitters: plans made in Python, spelled by templates."""
