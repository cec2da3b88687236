"""NVRx's in-process restart. Of a hang that it ends, the script itself shows no error."""

from ft_profiling.worker import recovery
from ft_profiling.worker.trainers.hooks import before

WRAPPED = {
    "nvidia_resiliency_ext.inprocess.monitor_thread": {
        "async_abort_main_thread": before(lambda *args, **kwargs: recovery.interrupted())
    }
}
