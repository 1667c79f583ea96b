"""Captures in Python."""
