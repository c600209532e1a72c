"""The report: one HTML file about a project's sources and marts."""
