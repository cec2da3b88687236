"""The types that all other packages share: events, histories, the report and their vocabulary."""
