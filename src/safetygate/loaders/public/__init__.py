"""The public data sets: their downloads, and their readers."""
