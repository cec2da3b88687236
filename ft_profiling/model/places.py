"""Where a rank spent its time on the way to a step, as sampled."""

from msgspec import Struct


class Visit(Struct, array_like=True, omit_defaults=True, gc=False, frozen=True):
    """So many `seconds` at one place, spread between two times that count from the way's end."""

    part: str
    where: str | None
    start: float
    end: float
    seconds: float
    detail: str | None = None  # what an advice could spare: see `worker/places.py`
