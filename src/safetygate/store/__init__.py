"""Reports, journals and grades on disk, and the migration of their formats."""
