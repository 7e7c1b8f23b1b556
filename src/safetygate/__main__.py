"""`python -m safetygate`."""

from safetygate.cli import main

main(prog_name="safetygate")
