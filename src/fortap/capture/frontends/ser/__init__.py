"""The front end for `!$ser` directives: text in, text out, with no preprocessor and no parser."""
