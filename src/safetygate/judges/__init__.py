"""One reply gives one score: judges, rubric filling, and reading grades and letters."""
