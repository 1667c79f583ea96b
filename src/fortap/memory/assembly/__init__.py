"""Adds probes to the assembly that gfortran writes for x86-64, to count its loads and stores.

The compiler has finished by then, so the arithmetic is that of the plain build.
"""
