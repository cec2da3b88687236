"""Launchers' logs, read into the same histories as journals. docs/logs.md says how."""
