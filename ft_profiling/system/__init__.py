"""What we ask of the operating system: processes, control groups, descriptors and threads."""
