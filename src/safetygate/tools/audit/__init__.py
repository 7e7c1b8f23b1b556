"""Measure judges against replies that people labelled."""
