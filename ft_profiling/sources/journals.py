"""The reader of journals."""

import os

from ft_profiling.journal.reader import is_journal, read_journal, read_stream
from ft_profiling.sources.files import InputFile
from ft_profiling.sources.reader import Collected, Reader


class JournalReader(Reader):
    def recognises(self, beginning: bytes) -> bool:
        return is_journal(beginning)

    def read(self, file: InputFile, collected: Collected) -> None:
        # Only a journal that is as its agent left it can be live, and have a pulse beside it.
        if file.path and file.as_stored and file.path.is_file():
            nodes = read_journal(file.path)
        else:
            nodes = read_stream(file.stream, file.name)
        collected.nodes += nodes
        if file.path:
            collected.profile_folders.append(file.path.parent)
            for node in nodes:
                node.folder = os.path.abspath(file.path.parent)
