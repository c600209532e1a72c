"""Reads CSV and other delimited text."""
