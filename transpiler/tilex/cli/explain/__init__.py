"""`tilex explain`: the optimisations in a kernel's IR, and what each target makes of them."""
