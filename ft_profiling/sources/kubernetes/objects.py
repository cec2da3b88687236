"""The parts of Kubernetes' pods and events that we read."""

import contextlib
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct, field


class _Object(Struct, rename="camel", kw_only=True):
    pass


class Metadata(_Object):
    name: str = ""
    uid: str = ""
    creation_timestamp: datetime | None = None


class Spec(_Object):
    node_name: str | None = None
    hostname: str | None = None
    host_network: bool = False


class Condition(_Object):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class Terminated(_Object):
    reason: str = ""
    finished_at: datetime | None = None


class ContainerState(_Object):
    terminated: Terminated | None = None


class ContainerStatus(_Object):
    name: str = ""
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)


class Status(_Object):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: list[Condition] = []
    container_statuses: list[ContainerStatus] = []


class Pod(_Object):
    metadata: Metadata
    spec: Spec = field(default_factory=Spec)
    status: Status = field(default_factory=Status)


class Reference(_Object):
    kind: str = ""
    name: str = ""
    uid: str = ""
    field_path: str = ""


class Source(_Object):
    host: str | None = None


class Event(_Object):
    """Of the core API, or of events.k8s.io, which has other names for the same."""

    metadata: Metadata
    reason: str = ""
    event_time: datetime | None = None
    involved_object: Reference | None = None
    regarding: Reference | None = None
    message: str = ""
    note: str = ""
    source: Source | None = None
    deprecated_source: Source | None = None
    first_timestamp: datetime | None = None
    deprecated_first_timestamp: datetime | None = None
    last_timestamp: datetime | None = None
    deprecated_last_timestamp: datetime | None = None

    @property
    def subject(self) -> Reference:
        return self.involved_object or self.regarding or Reference()

    @property
    def text(self) -> str:
        return self.message or self.note

    @property
    def host(self) -> str | None:
        return (self.source or self.deprecated_source or Source()).host

    @property
    def first_at(self) -> float | None:
        first = self.event_time or self.first_timestamp or self.deprecated_first_timestamp
        return seconds_of(first or self.metadata.creation_timestamp)

    @property
    def last_at(self) -> float | None:
        return seconds_of(self.last_timestamp or self.deprecated_last_timestamp) or self.first_at


def seconds_of(moment: datetime | None) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        return moment.timestamp() if moment else None
    return None


def objects_in(text: str) -> Iterator[Pod | Event]:
    """Several outputs may follow one another, as after `>>` or `--watch`. Raises ValueError."""
    decoder, position = json.JSONDecoder(), 0
    while (position := text.find("{", position)) >= 0:
        document, position = decoder.raw_decode(text, position)
        yield from _objects_of(document.get("object", document), "")


def _objects_of(document: Any, kind_of_its_list: str) -> Iterator[Pod | Event]:
    if not isinstance(document, dict):
        raise ValueError("an item is no object")
    kind = str(document.get("kind", kind_of_its_list))
    if kind == "Pod":
        yield msgspec.convert(document, Pod)
    elif kind == "Event":
        yield msgspec.convert(document, Event)
    elif isinstance(items := document.get("items"), list):
        for item in items:
            yield from _objects_of(item, kind.removesuffix("List"))
