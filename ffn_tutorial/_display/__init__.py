"""Showing text and figures, in a notebook or a terminal."""
