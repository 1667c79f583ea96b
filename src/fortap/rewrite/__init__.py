"""From edits to new source text."""
