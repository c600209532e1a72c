"""Plumbing that knows nothing of sources: SQL quoting, the engine, locks and connections."""
