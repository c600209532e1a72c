"""Measures the text that an xlsx sheet takes from the workbook's table of shared strings."""

import re
from array import array
from functools import partial
from zipfile import ZipFile

import numpy as np

from tallybook.adapters.formats.expansion import Allowance

CHUNK_BYTES = 4 << 20
STRING_BYTES = 32  # what calamine takes for each string, besides its text
START = re.compile(rb"<(?:[^\s<>:/]{1,40}:)?si[\s>/]")
LONGEST_START = 50
TEXT_CELL = re.compile(rb"""\st\s*=\s*["']s["'][^<>]*(?<!/)>\s*(?:<(?:\w+:)?v>(\d{1,9})</(?:\w+:)?v>\s*</)?""")
STATED_COUNT = re.compile(rb"""uniqueCount\s*=\s*["'](\d{1,30})""")


class SharedStrings:
    def __init__(self, archive: ZipFile, allowance: Allowance) -> None:
        """A string is measured with its markup, from its start to that of the next, so no length is too small."""
        starts, passed = array("q"), 0
        for name in (name for name in archive.namelist() if name.lower().endswith("sharedstrings.xml")):
            with archive.open(name) as part:
                tail = b""
                for chunk in iter(partial(part.read, CHUNK_BYTES), b""):
                    xml, offset = tail + chunk, passed - len(tail)
                    if not starts and (stated := STATED_COUNT.search(xml)):  # calamine reserves room for them all
                        allowance.require_bytes(int(stated[1]))
                    starts.extend(offset + found.start() for found in START.finditer(xml) if found.end() > len(tail))
                    allowance.require_bytes(STRING_BYTES * len(starts))
                    tail, passed = xml[-LONGEST_START:], passed + len(chunk)
        self._lengths = np.diff(np.array(starts, np.int64), append=passed)
        self.longest = int(self._lengths.max(initial=0))

    def bytes_in(self, xml: bytes) -> int:
        """Return the bytes that the cells in this XML refer to. An unclear reference counts as the longest string."""
        references = [int(number) if number else -1 for number in TEXT_CELL.findall(xml)]
        lengths = np.append(self._lengths, self.longest)
        return int(lengths[np.minimum(np.array(references, np.int64), len(self._lengths))].sum())
