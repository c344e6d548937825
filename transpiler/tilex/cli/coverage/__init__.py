"""How far tilex gets with each kernel definition of a library, and what stops it."""
