"""Arithmetic: intervals, sequential tests and agreement. No I/O."""
