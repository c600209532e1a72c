"""Outputs: other systems' tables that follow the warehouse. `base.py` has the contract, and each kind has a package."""
