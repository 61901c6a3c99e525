"""The record of what a search has found."""

from turnwell.records.base import Record


class SearchResult(Record):
    kind: str
    id: str
    name: str
    detail: str
    state: str
    url: str
