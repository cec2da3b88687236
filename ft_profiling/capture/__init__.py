"""Stacks and traces on request. Requests, statuses and results are files in the profile folder."""
