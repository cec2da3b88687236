"""Where a rank stands, from the stacks of its threads."""

import types

from ft_profiling.monitor.rank_state import state_of

BACKWARD = (
    '  File "train.py", line 7, in <module>\n'
    '  File "/v/torch/autograd/graph.py", line 1, in _engine_run_backward'
)
OF_THE_SCRIPT = '  File "threading.py", line 1, in _bootstrap\n  File "log.py", line 2, in run'
OF_AUTOGRAD = (
    '  File "/v/torch/autograd/function.py", line 1, in apply\n  File "ops.py", line 3, in backward'
)
PYTHON = types.SimpleNamespace(
    rank=0, last_step_at=None, phase=None, raised=None, leaving_at=None, last_step=None
)


def standing(*stacks):
    state = state_of(PYTHON, {"threads": [{"stack": stack} for stack in stacks]})
    return state.where, state.waiting


def test_a_rank_whose_autograd_thread_is_in_its_own_code_does_not_wait():
    assert standing(BACKWARD, OF_THE_SCRIPT) == ("train.py:7 in <module>", True)
    assert standing(BACKWARD, OF_THE_SCRIPT, OF_AUTOGRAD) == ("ops.py:3 in backward", False)
