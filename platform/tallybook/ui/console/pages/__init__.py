"""The pages. The app serves the `ROUTES` list of every module in this package."""
