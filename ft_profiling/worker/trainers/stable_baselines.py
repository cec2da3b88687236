"""Stable-Baselines3, which saves into the members of a zip file. Its steps are the optimizer's."""

from __future__ import annotations

import os
from typing import Any

from ft_profiling.worker.checkpoints import argument, loading, saving


def _zip_file(name: str) -> Any:
    def locate(args: Any, kwargs: Any) -> str | None:
        path = argument(0, name)(args, kwargs)
        return f"{path}.zip" if path and not os.path.splitext(path)[1] else path

    return locate


WRAPPED = {
    "stable_baselines3.common.save_util": {
        "save_to_zip_file": saving(_zip_file("save_path")),
        "load_from_zip_file": loading(_zip_file("load_path")),
    }
}
