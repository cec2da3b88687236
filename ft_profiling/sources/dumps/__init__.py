"""Flight Recorder's dumps, from a file or from a running worker."""
