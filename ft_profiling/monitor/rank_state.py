"""Where a rank stands, from its answer to the agent's question."""

from dataclasses import replace

import msgspec

from ft_profiling.analysis.blame import stacks
from ft_profiling.analysis.signatures import is_a_victims
from ft_profiling.model.collectives import CommState
from ft_profiling.model.events import shorten
from ft_profiling.model.history import RankState
from ft_profiling.model.redaction import redact
from ft_profiling.monitor.probed_process import ProbedProcess
from ft_profiling.sources.dumps.schema import as_dump, comm_state
from ft_profiling.system import processes
from ft_profiling.worker.progress import Message

_WAITS_FOR_DEVICE = ("item", "cpu", "tolist", "synchronize")
_ERROR_LIMIT = 300


def state_of(python: ProbedProcess, answer: Message) -> RankState:
    threads, comms = answer.get("threads"), _comms(answer)
    stack = _training_stack(threads) if threads else f"  ({answer.get('error', 'no Python frame')})"
    raised = python.raised.message if python.raised else None
    error, call = raised or answer.get("handling"), stacks.torch_call(stack)
    stack, phase = redact(stack), python.phase and redact(python.phase)
    state = RankState(python.rank, python.last_step_at, phase, stack=stack, comms=comms)
    state.where, state.call, state.step = stacks.where(stack), call, python.last_step
    state.absence, state.waits_for = answer.get("absence"), answer.get("peer")
    state.error = error and shorten(redact(error), _ERROR_LIMIT)
    state.dead_thread = (died := answer.get("dead_thread")) and shorten(redact(died), _ERROR_LIMIT)
    missed_a_peer = is_a_victims(error)
    cleaning_up = call == "destroy_process_group" or (error and call == "barrier")
    if not missed_a_peer and (cleaning_up or python.leaving_at or raised):
        state.absence = "left"
    # Without Flight Recorder, a wait for the device is all that shows of a wait for peers.
    calling = answer.get("calling")
    natively = calling == "wait" or (comms is None and calling in _WAITS_FOR_DEVICE)
    state.waiting = state.absence != "left" and (
        missed_a_peer or natively or stacks.is_waiting(state)
    )
    return state


def signs_of_work(
    python: ProbedProcess, state: RankState, answer: Message, used_a_cpu: bool
) -> tuple[bool, bool]:
    """Whether it is busy, and whether it moves. A child that it waits for may do both for it."""
    in_a_pipe = "/multiprocessing/connection.py" in stacks.innermost_frame(state.stack)
    awaits_a_child = in_a_pipe or "/subprocess.py" in (state.stack or "")
    if awaits_a_child and processes.has_a_descendant_at_work(python.pid):
        return True, True
    # Only on an accelerator can one of torch's operations spin while it waits.
    in_an_operation = stacks.is_in_torch(state) and not python.on_accelerator
    return used_a_cpu, bool(answer.get("moves")) or in_an_operation


def operations_in(answer: Message) -> int:
    """Return a count that rises with every operation that the rank enters or finishes."""
    groups = (group for it in answer.get("recorders", ()) for group in it["pg_status"].values())
    counters = "last_enqueued_collective", "last_completed_collective"
    return sum(max(0, int(group[counter])) for group in groups for counter in counters)


def _comms(answer: Message) -> CommState | None:
    try:
        dumps = [as_dump(fields) for fields in answer.get("recorders", ())]
    except msgspec.ValidationError:
        return None
    return comm_state(dumps) if dumps else None


def _training_stack(threads: list[Message]) -> str:
    """On a GPU the backward pass runs on a thread of torch's, whose frames continue the stack."""
    stack: str = threads[0]["stack"]
    if not stacks.innermost_frame(stack).endswith(("in _engine_run_backward", "in backward")):
        return stack
    for thread in threads[1:]:
        outermost = thread["stack"].partition("\n")[0]
        if "File" in outermost and not outermost.endswith("in _bootstrap"):
            return f"{stack}\n{thread['stack']}"
    return stack


def stands_still(before: RankState, after: RankState) -> bool:
    pending = [state.comms.pending if state.comms else () for state in (before, after)]
    alike = len(stacks.group_by_likeness([replace(it, where="-") for it in (before, after)])) == 1
    return alike and pending[0] == pending[1] and before.last_step_at == after.last_step_at


def shortened(state: RankState, reported: bool) -> RankState:
    """In a large job nearly all ranks only wait, and of those the innermost frames are enough."""
    frames = (8 if reported else 1) if state.waiting else 40
    return replace(state, stack="\n".join((state.stack or "").split("\n")[-frames:]))
