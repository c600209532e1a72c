"""Alerts: `triggers` decides what needs one, `outbox` sends each once, and `channels` delivers them."""
