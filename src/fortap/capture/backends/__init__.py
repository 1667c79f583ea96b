"""How to capture: each backend spells a plan in Fortran."""
