"""Runs a captured routine on its own, and compares what it gives with the capture."""
