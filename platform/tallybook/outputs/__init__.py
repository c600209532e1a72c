"""Keeps each output's tables equal to the warehouse's.

`subjects.py` says what a table should hold and what has changed, `rows.py` reads that from the warehouse, and
`copier.py` compares it with a table's `position.py` and writes the difference. `records.py` notes the result.
"""
