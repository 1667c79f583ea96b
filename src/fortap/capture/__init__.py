"""From the model to a capture plan, and from the plan to edits."""
