"""What `exec` and `port-forward` send over their websocket. Each message is binary, and starts with one of these."""

ROUTE = "/api/v1/streams/"

INPUT = b"\x00"  # with nothing after it: the input has ended
OUTPUT = b"\x01"
ERRORS = b"\x02"
RESULT = b"\x03"  # the last: JSON, with `exit_code` or `error`
RESIZE = b"\x04"  # JSON, with `columns` and `rows`
START = b"\x05"  # the first of an exec: JSON, with `command` and `tty`

CHUNK = 64 * 1024
