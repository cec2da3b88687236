"""Finds the failure that the others followed from."""
