"""The judges and classifiers that need no API."""
