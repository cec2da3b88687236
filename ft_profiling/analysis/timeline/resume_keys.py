"""The keys by which a launch that resumed is joined to the one that it resumed from."""

from collections.abc import Iterator

from ft_profiling.model.history import NodeHistory
from ft_profiling.worker.saved_files import DAMAGED, key_of


def steps_of(node: NodeHistory) -> str:
    """The key that it offers to a launch which only its steps can join to it."""
    return f"steps of {node.settings.get('entrypoint')}"


def sought_by_steps(node: NodeHistory) -> tuple[str, ...]:
    return (steps_of(node),) if "resumed_unseen" in node.settings else ()


def saved_by(node: NodeHistory) -> Iterator[str]:
    """The keys of its checkpoints, the damaged ones too."""
    yield from node.forgotten_saves
    saves = [save for attempt in node.attempts for save in attempt.saves]
    last = next((save.keys for save in reversed(saves) if save.keys), ())
    yield from (DAMAGED + key[1:] for key in last if key.startswith("p"))  # it may be so later
    for save in saves:
        yield from save.keys
        if save.path and not save.completed:
            yield key_of(DAMAGED, save.path)


def loaded_at_first(node: NodeHistory) -> tuple[str, ...]:
    """The keys of the checkpoints that it loaded before its very first step."""
    keys = node.forgotten_loads
    for attempt in () if node.forgotten_step else node.attempts:
        keys += attempt.loaded.keys if attempt.loaded else ()
        if attempt.steps:
            break
    return keys
