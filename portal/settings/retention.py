"""How long recorded data is kept. None means for ever."""

from portal.settings.parsers import parse_retention
from portal.settings.variables import read_variable

KEEP_LOGS = read_variable("TURNWELL_KEEP_LOGS", parse_retention)
KEEP_METRICS = read_variable("TURNWELL_KEEP_METRICS", parse_retention)
KEEP_TIMELINES = read_variable("TURNWELL_KEEP_EVENTS", parse_retention, default="forever")
KEEP_FEED = read_variable("TURNWELL_KEEP_EVENTS", parse_retention)
KEEP_REFUSALS = read_variable("TURNWELL_KEEP_REFUSALS", parse_retention)
