"""The settings that the command line and the pytest plugin share."""
