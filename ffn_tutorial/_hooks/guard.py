"""Turning a private API that a release has moved into an error that says what to do."""

import contextlib
from collections.abc import Iterator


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
