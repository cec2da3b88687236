"""A launcher without torch that restarts twice, and prints how long its calls took."""

import time

from ft_profiling import FaultToleranceProfiler, ProfilingEvent

profiler = FaultToleranceProfiler()
longest = 0.0
for attempt in range(3):
    began = time.monotonic()
    for event in list(ProfilingEvent)[0 if attempt else 2 :]:
        profiler.record_event(event, exit_code=1)
    profiler.record_step(attempt)
    longest = max(longest, time.monotonic() - began)
    assert profiler.report().job.restarts == attempt
    time.sleep(0.2)
began = time.monotonic()
profiler.close()
print(longest, time.monotonic() - began)
