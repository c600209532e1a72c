"""Origins that use HTTP: URLs, download pages and APIs."""
