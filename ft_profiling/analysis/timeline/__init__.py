"""Lines the nodes' histories up: jobs, launches, clocks, rounds and steps."""
