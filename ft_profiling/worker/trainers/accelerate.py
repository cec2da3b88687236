"""accelerate. Its scripts write their own loops, whose steps are the optimizer's."""

from ft_profiling.worker.checkpoints import blocking, loading_as_a_whole

WRAPPED = {
    "accelerate.accelerator": {
        "Accelerator.save_state": blocking,
        "Accelerator.load_state": loading_as_a_whole,
    }
}
