"""Iceberg tables of format 2, in a SQL, Glue or REST catalog.

pyiceberg speaks to the catalog, and writes the manifests and the metadata. Its own `overwrite` is not used, since that
makes two snapshots, reads whole files into memory, and keeps the bounds of deleted files. So `snapshots.py` streams
rows into Parquet files and lists those in one snapshot, and `table.py` commits that with the position.
"""
