"""What is asked: the public data sets, teams' own prompts, and their variants."""
