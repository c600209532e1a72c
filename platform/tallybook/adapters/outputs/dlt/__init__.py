"""The output for other warehouses. A dlt pipeline makes their tables and loads the rows, in one way for all of them.

Each change is one of dlt's `delete-insert` merges (`loading.py`). A table's position is stored before and after it
(`positions.py`). `destinations.py` has what differs from one destination to the next.
"""
