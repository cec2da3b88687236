"""Everything that is read into histories. `registry.py` lists a reader for each kind of file."""
