"""The native backend: calls of fortap's own runtime."""
