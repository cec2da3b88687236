"""Checks of this machine and its settings, before a job depends on them."""
