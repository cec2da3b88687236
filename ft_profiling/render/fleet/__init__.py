"""The formats of `ft-profile jobs`."""

import json
from collections.abc import Callable

from ft_profiling.model.fleet import Fleet
from ft_profiling.render.fleet import csv, page, text

FLEET_FORMATS: dict[str, Callable[[Fleet], str]] = {
    "text": text.render,
    "json": lambda fleet: json.dumps(fleet.to_dict(), indent=2),
    "csv": csv.render,
    "html": page.render,
}
