"""Turns failures of the folder or bucket that keeps saved logs and code into errors that a user may see."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from turnwell.errors import NotFound, Unavailable

logger = logging.getLogger(__name__)


@contextmanager
def translate_storage_errors(subject: str) -> Iterator[None]:
    """`subject` names the file, and starts the sentence that says it is missing."""
    try:
        yield
    except FileNotFoundError:
        raise NotFound(f"{subject} is missing from the portal's storage. Tell an administrator.") from None
    except OSError as error:
        cause = error.strerror or "an unknown error"
        logger.error("The storage failed a request: %s", cause)
        raise Unavailable(f"The portal's storage failed: {cause[0].lower()}{cause[1:]}. Try again shortly.") from None
