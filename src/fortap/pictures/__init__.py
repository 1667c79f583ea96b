"""Fields and differences as pictures. Only this package imports Matplotlib."""
