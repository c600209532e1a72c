"""Runs a source's own Python, in source_defs/NAME.py, which does what a config cannot express."""
