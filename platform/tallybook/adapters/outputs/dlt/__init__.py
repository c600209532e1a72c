"""The output for other warehouses. dlt connects to them, maps the types and loads the rows.

dlt loads each change into work tables (`work_tables.py`). One transaction then applies it to the real table and stores
the position (`tables.py`, `positions.py`). `databases/` has what differs from one destination to the next.

The output drives dlt's destination clients, and no pipeline. A pipeline would keep state and failed rows of its own,
log errors that quote values, need a delete marker in the table, and commit the position apart from the rows.
"""
