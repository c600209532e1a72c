"""The console: web pages on which a person sees the data and decides about it."""
