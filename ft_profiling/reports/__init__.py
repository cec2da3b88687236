"""A report, rendered. One module for each format."""
