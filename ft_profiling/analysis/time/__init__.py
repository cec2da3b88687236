"""Says where the time went: the cycles, and goodput."""
