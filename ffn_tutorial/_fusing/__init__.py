"""Confirming that a module is the stock computation, so that a kernel may stand in for it."""
