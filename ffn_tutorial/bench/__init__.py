"""Timing our ops beside their peers, and the recorded run. Use it through `ffn-tutorial bench`."""
