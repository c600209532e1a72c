"""What a user can ask for. It returns results, which the CLI, Dagster and the Python API present."""
