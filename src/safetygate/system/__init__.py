"""Files, locks, threads and TLS."""
