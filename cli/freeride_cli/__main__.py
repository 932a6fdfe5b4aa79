"""`python -m freeride_cli`."""

from freeride_cli import main

main()
