"""A project's marts in Dagster."""
