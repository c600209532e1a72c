"""Takes a person's rows, or a whole file, out of everything that Tallybook stores. `steps.py` lists the steps.

This package lies below `load/`, because every load also keeps erased rows out of the files that arrive.
"""
