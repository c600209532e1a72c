"""Presents the nested records of JSON and XML as a table of dotted paths."""
