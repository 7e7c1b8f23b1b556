"""Teams' own files: decoding, rows and what they mean."""
