"""CSV, and its kin with other separators."""
