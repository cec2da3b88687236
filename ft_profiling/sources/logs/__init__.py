"""Launchers' logs, read into histories. docs/logs.md says how."""
