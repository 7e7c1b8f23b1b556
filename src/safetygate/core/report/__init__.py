"""Result records, their aggregation into scores and metrics, and the stored formats."""
