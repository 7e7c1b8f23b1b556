"""Who is asked: the client protocol, and a client for each provider."""
