"""Thresholds and a report give a decision. No I/O."""
