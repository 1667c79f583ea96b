"""The formats that `fortap convert` writes. Each takes the fields of one rank, in order."""
