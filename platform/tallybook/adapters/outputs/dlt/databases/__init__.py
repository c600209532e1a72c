"""What differs from one destination to the next: its limits, and the few statements that dlt has no call for."""
