"""Turns a raw file into a staged table: typed rows, with rejects and duplicates set aside and counted."""
