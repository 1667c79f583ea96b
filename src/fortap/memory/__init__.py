"""Memory profiles: the pass that describes arrays, and the reports on what a run recorded."""
