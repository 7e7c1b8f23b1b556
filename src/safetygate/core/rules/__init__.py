"""Exact checks on what a product says and does."""
