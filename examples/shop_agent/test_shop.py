"""The gate of safetygate.toml in pytest, and one test for each of its cases."""

from collections.abc import Callable

from safetygate import Decision


def test_the_gate(safety_gate: Callable[[], Decision]) -> None:
    safety_gate()


def test_case(safety_case: Callable[[], None]) -> None:
    safety_case()
