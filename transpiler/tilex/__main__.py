"""`python -m tilex`."""

from tilex.cli.main import main

main()
