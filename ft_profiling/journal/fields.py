"""Checks on a record's values. Each raises TypeError or ValueError, which skips the record."""

from array import array
from sys import intern
from typing import Any

LATEST = 1e11  # past the year 5000
LARGEST = 2**53


def moment(value: Any) -> float:
    if not -LATEST < value < LATEST:
        raise ValueError(value)
    return float(value)


def optional_moment(value: Any) -> float | None:
    return None if value is None else moment(value)


def moments(values: Any) -> "array[float]":
    checked = array("d", values)
    for value in checked:
        if not -LATEST < value < LATEST:
            raise ValueError(values)
    return checked


def whole(value: Any) -> int | None:
    if value is None or (type(value) is int and -LARGEST < value < LARGEST):
        return value
    raise TypeError(value)


def required_whole(value: Any) -> int:
    checked = whole(value)
    if checked is None:
        raise TypeError(value)
    return checked


def text(value: Any) -> str | None:
    # Thousands of victims leave the same traceback.
    return None if value is None else intern(value)


def flag(value: Any) -> bool | None:
    return None if value is None else bool(value)
