"""What a delivery is, when it applies and what was decided about it. Nothing here reads or writes."""
