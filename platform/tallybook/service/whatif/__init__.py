"""Answers to what would happen. Each takes the steps of a real run, and writes nothing real."""
