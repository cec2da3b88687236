"""The fixed sets of words that histories and reports use. docs/report.md explains the report's."""

from typing import Literal

# What a source may be unable to show of a node.
BlindSpot = Literal[
    "steps",  # training steps, so that having none says nothing
    "liveness",  # that the node is still there, so that its silence says nothing
    "event_times",  # a time for every event: one line may stand for several, and some have none
    "worker_starts",  # rendezvous and worker starts
    "launcher_start",
    "rounds",  # the numbers of the rendezvous
    "date",  # the year or the time zone
]
