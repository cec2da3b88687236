"""Finished cycles, sent to telemetry back ends, whose libraries are imported on first use."""
