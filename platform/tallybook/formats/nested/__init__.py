"""What JSON and XML share: nested records as a table of dotted paths."""
