"""Advice on what a restart does before it trains. Where we know no cure, there is none."""

from ft_profiling.analysis.advice.facts import WORTH_SAYING_S, JobFacts, Suggestion
from ft_profiling.model.quantities import duration

_CACHE_HELPED = 0.6  # a restart with a warm cache spends far less than this of the first start
_LOAD_WORTH_SAYING_S = 2.0
_IMPORT_WORTH_SAYING_S = 10.0


def _spent(facts: JobFacts, detail: str) -> tuple[float, list[float]]:
    """In the first start, and in each restart with new workers."""
    restarts = (r for r in facts.rounds if r.cycle.recovery == "new_workers" and r.details)
    places = (summary.details.get(detail) for summary in (facts.rounds[0], *restarts))
    first, *later = (place.seconds if place else 0.0 for place in places)
    return first, later


def _worth_saying(spent: list[float]) -> bool:
    return bool(spent) and sum(spent) / len(spent) > WORTH_SAYING_S


def _each(spent: list[float]) -> str:
    return f"A restart spends {duration(sum(spent) / len(spent))}"


def compile_cache(facts: JobFacts) -> Suggestion:
    """Dynamo traces anew in any case. What Inductor makes of that can be kept."""
    first, restarts = _spent(facts, "back_end")
    cold = [spent for spent in restarts if spent > _CACHE_HELPED * first]
    if not _worth_saying(cold):
        return None
    return sum(cold), (
        f"{_each(cold)} compiling what was compiled before. Set TORCHINDUCTOR_CACHE_DIR and "
        "TRITON_CACHE_DIR to a folder that outlives the restart, and that every node can reach."
    )


def bytecode_cache(facts: JobFacts) -> Suggestion:
    _, restarts = _spent(facts, "bytecode")
    if not _worth_saying(restarts):
        return None
    return sum(restarts), (
        f"{_each(restarts)} compiling Python source, because its bytecode is not kept. Unset "
        "PYTHONDONTWRITEBYTECODE and set PYTHONPYCACHEPREFIX to a folder that can be written, or "
        "run `python -m compileall` on the packages when you build the image."
    )


def replayed_batches(facts: JobFacts) -> Suggestion:
    first, restarts = _spent(facts, "loader")
    more = [spent - first for spent in restarts if spent > 2 * first]
    if not _worth_saying(more):
        return None
    return sum(more), (
        f"{_each(more)} longer in its loader than the first start did, as when it reads the "
        "batches that it has seen only to skip them. Skip their indexes in the sampler, or save "
        "the state of a torchdata.stateful_dataloader.StatefulDataLoader with the checkpoint."
    )


def rebuilt_data_set(facts: JobFacts) -> Suggestion:
    first, restarts = _spent(facts, "data_set")
    again = [spent for spent in restarts if spent > _CACHE_HELPED * first]
    if not _worth_saying(again):
        return None
    places = filter(None, (summary.details.get("data_set") for summary in facts.rounds))
    where = max(places, key=lambda place: place.seconds).where
    at = f", at {where}" if where else ""
    return sum(again), (
        f"{_each(again)} building its data set again{at}. Build it once and load the result: "
        "save_to_disk() and load_from_disk() for Hugging Face's datasets, or torch.save()."
    )


def late_import(facts: JobFacts) -> Suggestion:
    """The last attempt imports it in any case, but no longer the first."""
    restarts = (summary for summary in facts.rounds if summary.cycle.recovery == "new_workers")
    places = [place for summary in restarts if (place := summary.details.get("late_import"))]
    spent = [place.seconds for place in places if place.where == places[-1].where]
    if not _worth_saying(spent) or not (package := places[-1].where):
        return None
    return sum(spent), (
        f"{_each(spent)} importing {package}, which the script uses only after training. Move "
        f"the lines that import {package} from its top to where they are needed, and check on a "
        "short run that it still ends well."
    )


def slow_initialization(facts: JobFacts) -> Suggestion:
    cures = {
        "checkpoint_load": (
            _LOAD_WORTH_SAYING_S,
            "loading the checkpoint. Load a local copy, with torch.load(mmap=True) or from shards.",
        ),
        "interpreter": (
            _LOAD_WORTH_SAYING_S,
            "starting Python. If its environment is on a shared disk, put it on a local one.",
        ),
        "import_torch": (
            _IMPORT_WORTH_SAYING_S,
            "importing torch. If it is on a shared disk, put it on a local one, with its bytecode.",
        ),
    }
    parts = [cycle.initialization_s for cycle in facts.restarts if cycle.initialization_s]
    means = {name: sum(own[name] or 0.0 for own in parts) / (len(parts) or 1) for name in cures}
    slow = [name for name, (usual_s, _) in cures.items() if means[name] > usual_s]
    if not (name := max(slow, key=means.__getitem__, default=None)):
        return None
    return None, f"A restart spends {duration(means[name])} {cures[name][1]}"


RULES = (
    compile_cache,
    bytecode_cache,
    replayed_batches,
    rebuilt_data_set,
    late_import,
    slow_initialization,
)
