"""What a profiler does while its job runs, away from the thread that called it."""
