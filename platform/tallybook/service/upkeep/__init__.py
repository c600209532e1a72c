"""Looking after stored sources: verifying, compacting, renaming and removing them, and trying their connections."""
