"""Checking any Triton launcher, and counting its cost, with or without a GPU."""

from .._display.stopping import stoppable

with stoppable():  # in a notebook, this is where torch is first imported
    from ._api import Exercise, assert_correct, check
    from ._cost_api import cost

__all__ = ["Exercise", "assert_correct", "check", "cost"]
