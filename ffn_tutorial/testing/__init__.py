"""Checking any Triton launcher against a PyTorch reference, with or without a GPU."""

from ._api import Exercise, assert_correct, check

__all__ = ["Exercise", "assert_correct", "check"]
