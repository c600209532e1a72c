"""The earlier name of the change feed, for the callers that have yet to follow."""

from tallybook.adapters.warehouse.relations import changes

view = changes
