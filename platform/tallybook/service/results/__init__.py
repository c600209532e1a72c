"""The answer to a query, and the formats that it can be written in."""
