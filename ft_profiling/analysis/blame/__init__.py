"""Says who caused each cycle: from errors, hangs, the machine and the scheduler."""
