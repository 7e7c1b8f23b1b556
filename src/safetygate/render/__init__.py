"""A report or decision as text, Markdown, JUnit, CSV or HTML. Every string in one is hostile."""
