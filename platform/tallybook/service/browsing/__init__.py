"""Reads a source a page at a time: its deliveries, its table, its differences, its columns and its keys."""
