"""What a user can ask for. It returns results, which the CLI, Dagster and the Python API present.

A request that changes the stores starts in `project_actions`, which calls `source_actions`, `mart_actions`, `importing`
or `erasing`. Each package serves another kind of request.
"""
