"""Chooses the lines of a log that are read. Most of a large one is the job's own output."""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator

_ATTENTION = 64  # lines that are read after one that meant something
_FIRST_LINES = 200
_FREE_LINES = 500_000
_RESERVE = 1_500_000  # further lines, for the blocks that say who failed
_BYTES_FOR_A_LINE = 1_000
_BYTES_LIKE_A_LINE = 250  # a long line takes longer to read
_HITS_LIKE_A_LINE = 10
_LAST_BLOCKS = 2
_FREE_PROGRESS = 200_000  # hits of the markers of progress
_BYTES_FOR_PROGRESS = 20_000
_FEW_HITS = 8  # of one such marker in a block, which are always read
_MOST_SURROUNDED = 32  # other hits in a block
_LINE = re.compile(rb"[^\r\n]*(?:\r\n|\r|\n)?")


class Scanner:
    """Reads the lines around markers, and no more of them than the log's size pays for.

    A block with one of the `vital` texts is read beyond that, with those just before it.
    Lines of `progress` can be all of a log. Past their own allowance, only those next to other
    hits and at a block's ends are read.
    `read` takes a line and the markers of its block, and says whether the line meant anything.
    `passed` is told how many lines were not read.
    """

    def __init__(
        self,
        markers: Collection[bytes],
        vital: Collection[bytes],
        progress: Collection[bytes],
        read: Callable[[bytes, tuple[bytes, ...]], bool],
        passed: Callable[[int], None],
    ) -> None:
        self.dropped = 0  # bytes with markers in them that there was no time for
        self._markers, self._vital, self._read, self._passed = markers, vital, read, passed
        self._attention, self._allowance = _FIRST_LINES, _FREE_LINES
        self._progress, self._for_progress = progress, _FREE_PROGRESS

    def scan(self, blocks: Iterable[bytes]) -> None:
        # In a flood of errors, those that count are just before a launcher's line or the end.
        waiting: deque[tuple[bytes, tuple[bytes, ...]]] = deque()
        for block in blocks:
            self._allowance = min(_FREE_LINES, self._allowance + len(block) // _BYTES_FOR_A_LINE)
            present = tuple(marker for marker in self._markers if marker in block)
            waiting.append((block, present))
            # Waiting for more than the bare allowance keeps whole tracebacks together.
            affordable = self._allowance > (_FREE_LINES // 2 if len(waiting) > 1 else 0)
            if affordable or (present and self._is_vital(block)):
                while waiting:
                    self._scan(*waiting.popleft())
            elif len(waiting) > _LAST_BLOCKS:
                self._drop(*waiting.popleft())
        for block, present in waiting:
            self._scan(block, present)

    def _is_vital(self, block: bytes) -> bool:
        return self._allowance > -_RESERVE and any(text in block for text in self._vital)

    def _drop(self, block: bytes, present: tuple[bytes, ...]) -> None:
        self.dropped += len(block) if present else 0
        self._passed(block.count(b"\n"))

    def _scan(self, block: bytes, present: tuple[bytes, ...]) -> None:
        hits = sorted(_hits(block, present), reverse=True)
        self._allowance -= len(hits) // _HITS_LIKE_A_LINE
        wanted = sorted([*hits, *self._of_progress(block, hits)], reverse=True)
        position = 0
        while position < len(block):
            if not self._attention:
                # A block's last line is read too, for the time that it may have.
                start = _line_start(block, position, wanted[-1] if wanted else len(block) - 2)
                self._passed(block.count(b"\n", position, start))
                position = start
            found = _LINE.match(block, position)
            assert found
            position = found.end()
            marked = bool(hits) and hits[-1] < position
            while hits and hits[-1] < position:
                hits.pop()
            while wanted and wanted[-1] < position:
                wanted.pop()
            self._read_line(found[0], present if marked else ())

    def _of_progress(self, block: bytes, hits: list[int]) -> list[int]:
        counts = {it: block.count(it) for it in self._progress if it in block}
        self._for_progress += len(block) // _BYTES_FOR_PROGRESS
        if (cost := max(counts.values(), default=0)) <= self._for_progress:
            self._for_progress -= cost
            return list(_hits(block, tuple(counts)))
        found = list(_hits(block, tuple(it for it, count in counts.items() if count <= _FEW_HITS)))
        others = sorted({*hits, *found})
        places = [0, len(block), *others[:: 1 + len(others) // _MOST_SURROUNDED]]
        for marker in (it for it, count in counts.items() if count > _FEW_HITS):
            found += (block.rfind(marker, 0, place) for place in places)
            found += (block.find(marker, place) for place in places)
        return [place for place in found if place >= 0]

    def _read_line(self, line: bytes, markers: tuple[bytes, ...]) -> None:
        if markers or self._attention:
            self._allowance -= 1 + len(line) // _BYTES_LIKE_A_LINE
        if self._read(line, markers):
            self._attention = max(self._attention, _ATTENTION)
        elif self._attention:
            self._attention -= 1


def _hits(block: bytes, markers: tuple[bytes, ...]) -> Iterator[int]:
    for marker in markers:
        at = block.find(marker)
        while at >= 0:
            yield at
            at = block.find(marker, at + len(marker))


def _line_start(block: bytes, since: int, position: int) -> int:
    position = max(since, position)
    feed = max(since - 1, block.rfind(b"\n", since, position))
    return max(feed, block.rfind(b"\r", feed + 1, position)) + 1
