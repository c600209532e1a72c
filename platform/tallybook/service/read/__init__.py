"""Questions about what is stored: deliveries, rows, differences and marts. None takes a source's lock."""
