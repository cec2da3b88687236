"""From histories to a report. No I/O and no torch."""
