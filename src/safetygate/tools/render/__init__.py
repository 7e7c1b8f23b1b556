"""A report or decision as text, Markdown, JUnit, CSV or HTML. No string in one is trusted."""
