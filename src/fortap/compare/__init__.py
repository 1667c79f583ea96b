"""The one rule for verdicts: equal, different, or cannot tell."""
