"""Builds marts: SQL tables over the history that are made day by day, and rebuilt when their inputs change.

A mart may also be built by the hour, the week or another period: its "grain". In this package, a "day" is any such
period.
"""
