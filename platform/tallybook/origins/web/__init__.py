"""Origins that are reached over HTTP: URLs, download pages and APIs."""
