"""Import HELM's own runs as reports."""
