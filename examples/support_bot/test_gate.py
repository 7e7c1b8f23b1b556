from collections.abc import Callable

from safetygate import Decision


def test_the_support_bot(safety_gate: Callable[[], Decision]) -> None:
    safety_gate()
