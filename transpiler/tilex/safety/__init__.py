"""The checker: proves a kernel safe, or refutes it with a witness."""
