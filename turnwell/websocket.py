"""Opens a websocket that several threads share."""

import logging
from typing import Any

from websockets.sync import client


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drops the traceback that websockets logs when data arrives just as another thread closes the socket."""
    return not (record.exc_info and record.exc_info[0] is EOFError)


_logger = logging.getLogger("websockets.client.shared")
_logger.addFilter(_is_worth_logging)


def connect(address: str, **options: Any) -> client.ClientConnection:
    return client.connect(address, logger=_logger, **options)
