"""Checking any Triton launcher, and counting its cost, with or without a GPU."""

from ._api import Exercise, assert_correct, check
from ._cost_api import cost

__all__ = ["Exercise", "assert_correct", "check", "cost"]
