"""The machine that we run on: its device, its processes and its files."""
