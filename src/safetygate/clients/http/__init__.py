"""The clients that speak HTTP."""
