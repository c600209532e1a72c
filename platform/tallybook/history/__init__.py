"""Turns deliveries into history rows, and decides which deliveries to hold. It is the same for every warehouse.

Start with `statements.py`, which defines the rules of the history. `sequential.py` is a quicker way to the same result
for plain sources.
"""
