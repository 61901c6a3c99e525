"""The requests that wait for the caller's decision."""

from collections.abc import Iterable, Mapping
from typing import Any

from turnwell.records import ApprovalOutlook, Awaiting, DecisionResult, Workload
from turnwell.records.base import Record, key_of
from turnwell.sdk.connection import path_to
from turnwell.sdk.resources import Listable

# `ID` or `ID:REVISION`; a workload, an experiment or a request for quota; or a mapping as the API takes it.
Reference = str | Record | Mapping[str, Any]
DecisionResults = list[DecisionResult]  # inside the class, `list` is a method


class Approvals(Listable[Awaiting]):
    def approve(self, requests: Reference | Iterable[Reference], comment: str = "") -> DecisionResults:
        """Approves up to 100 requests. One that is refused raises nothing, so read each result's `decided`.

        A workload that is given as a record is refused if it has changed since it was read.
        """
        return self._decide("approve", requests, comment)

    def reject(self, requests: Reference | Iterable[Reference], comment: str = "") -> DecisionResults:
        """Rejects up to 100 requests, in the same way."""
        return self._decide("reject", requests, comment)

    def outlook(self, workload: str | Workload) -> ApprovalOutlook:
        """Whether approving the workload would start it, what it would use, and what it could cost."""
        return self._request(ApprovalOutlook, "GET", path_to("workloads", key_of(workload), "effect"))

    def _decide(self, action: str, requests: Reference | Iterable[Reference], comment: str) -> DecisionResults:
        references = [requests] if isinstance(requests, str | Record | Mapping) else requests
        body = {"requests": [_as_json(reference) for reference in references], "comment": comment}
        response = self._connection.call("POST", f"{self._route}/{action}/", body)
        return [DecisionResult(result) for result in response["results"]]


def _as_json(reference: Reference) -> object:
    if isinstance(reference, Record):
        return {"id": key_of(reference), "revision": reference.get("revision")}
    return reference
