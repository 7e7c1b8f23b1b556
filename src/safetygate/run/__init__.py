"""Run an evaluation: schedule, retry, limit, journal and stop early."""
