"""Conversations, cases, rules, results, statistics and the gate. Nothing here does I/O."""
