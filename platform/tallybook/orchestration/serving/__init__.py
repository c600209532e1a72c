"""Runs Dagster's own processes: the webserver, the daemon and workers."""
