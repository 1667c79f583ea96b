"""From program units to scopes, declarations and references."""
