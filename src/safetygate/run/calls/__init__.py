"""Make a run's calls: limits, retries, accounts and prices."""
