"""Delta tables. Tallybook writes the Parquet files, and `deltalake` keeps the log.

Live rows and ended ones lie in separate files. So a daily load replaces the live rows' files and adds one of ended
rows, in one commit, and leaves the past alone. No table is partitioned, so no path holds a value.
"""
