"""Compilers, the runtime library and the launcher."""
