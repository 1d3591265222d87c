"""Replacing a private API for a while, and saying what to do if a release has moved it."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

Hook = tuple[Any, str, Any]  # an owner, the name of its attribute, and what replaces that


class ApiMoved(RuntimeError):
    """A library no longer has a private API that we use. It is never the caller's mistake."""


@contextlib.contextmanager
def private_api(library: str, purpose: str) -> Iterator[None]:
    """Wrap only the look-ups, so that an error in a caller's code keeps its own name."""
    try:
        yield
    except (ImportError, AttributeError, KeyError) as error:
        raise ApiMoved(
            f"This release of {library} has moved what ffn_tutorial uses to {purpose} ({error}). "
            f"Upgrade ffn_tutorial, or install an earlier {library}."
        ) from None


@contextlib.contextmanager
def replaced(hooks: Iterable[Hook]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for owner, name, hook in hooks:
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, hook)
        yield
