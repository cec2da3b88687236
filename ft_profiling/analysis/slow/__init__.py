"""What slows step after step: late ranks and missing data."""
