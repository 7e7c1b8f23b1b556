"""Read files as people save them: bytes to text, and text to rows."""
