"""A client for each provider."""
