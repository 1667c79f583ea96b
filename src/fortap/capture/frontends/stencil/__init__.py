"""The front end for Liskov's `!$DSL` directives."""
