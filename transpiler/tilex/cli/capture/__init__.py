"""`tilex capture`: launch files drafted from the Triton launches of a program."""
