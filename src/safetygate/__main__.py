"""`python -m safetygate`."""

from safetygate.tools.cli import main

main(prog_name="safetygate")
