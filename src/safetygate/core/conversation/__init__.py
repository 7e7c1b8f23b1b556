"""One shape for a conversation, and one reader for every framework's form of it."""
