"""A report, rendered. One module for each format, and `formats.py` lists them."""
