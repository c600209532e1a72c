"""Finds each state in which a kill could leave a project and its output, while a command updates that output.

A killed process leaves just what it has written to its files. So the files are noted whenever a call into compiled code
has changed them. That reaches between a library's own steps, and one run yields the states of all its points.
"""

import os
import re
import shutil
import sys
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from tallybook.outputs.copier import Copier

# The compiled functions that may change a file. What pyarrow writes is noticed at the next of these.
WRITING = re.compile(
    r"replace|rename|unlink|remove|link|rmdir|mkdir|fsync|open"
    r"|Buffered\w+\.close|TextIOWrapper\.close|Connection\.commit|.*\.(execute|commit)|RawDeltaTable\..*|create_table.*"
)


class Files:
    """A folder's files at one moment."""

    def __init__(self, root, earlier=None):
        self._root, self._folders, self._files = root, [], {}
        for folder, _, names in os.walk(root):
            self._folders.append(Path(folder))
            for path in (Path(folder, name) for name in names):
                with suppress(FileNotFoundError):  # another thread has just removed it
                    stat, known = path.stat(), earlier and earlier._files.get(path)
                    is_same = known and known[:2] == (stat.st_mtime_ns, stat.st_size)
                    self._files[path] = known if is_same else (stat.st_mtime_ns, stat.st_size, path.read_bytes())

    def lasting(self):
        """Return the bytes of the files outside the scratch folders, which every run clears away as a whole."""
        return {path: data for path, (*_, data) in self._files.items() if "/tallybook-outputs/work/" not in str(path)}

    def put_back(self):
        shutil.rmtree(self._root)
        for folder in self._folders:
            folder.mkdir()
        for path, (modified, _, data) in self._files.items():
            path.write_bytes(data)
            os.utime(path, ns=(modified, modified))


@contextmanager
def crash_states(root):
    """Yield a list, which gets the distinct states of a folder while the block updates the tables of outputs."""
    states, lock, update = [], threading.Lock(), Copier.update

    def note():
        with lock:
            now = Files(root, states[-1] if states else None)
            if not states or now.lasting() != states[-1].lasting():
                states.append(now)

    def on_event(frame, event, function):
        if event == "c_return" and WRITING.fullmatch(getattr(function, "__qualname__", "")):
            note()

    def watched(copier, name):
        note()
        threading.setprofile(on_event)
        sys.setprofile(on_event)
        try:
            return update(copier, name)
        finally:
            sys.setprofile(None)
            threading.setprofile(None)

    with patch.object(Copier, "update", watched):
        yield states
