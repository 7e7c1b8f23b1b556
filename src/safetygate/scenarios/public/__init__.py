"""The public data sets: downloads, and a file for each set."""
