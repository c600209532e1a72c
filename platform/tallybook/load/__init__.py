"""A delivery's way from its origin to the history: fetch, stage, load."""
