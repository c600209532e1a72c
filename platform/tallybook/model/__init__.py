"""The model of a delivery: what it is, when it applies and what was decided about it. This package does no I/O."""
