"""The earlier name of the history's reader, for the callers that have yet to follow."""

from tallybook.service.read.history_reader import HistoryReader

Past = HistoryReader
