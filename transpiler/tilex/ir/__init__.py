"""The typed tile IR: ops, text form, launch facts, normaliser and interpreter."""
