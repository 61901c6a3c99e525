"""Records of what-if replays."""

from datetime import datetime

from turnwell.records.base import Record


class ReplayFigures(Record):
    jobs: int
    mean_wait_s: int
    p95_wait_s: int
    max_wait_s: int
    large_mean_wait_s: int
    preemptions: int
    timed_out: int
    gpu_hours: float
    lost_work_percent: float


class ProjectOutcome(Record):
    name: str
    verdict: str
    before: ReplayFigures
    after: ReplayFigures


class WhatIfAnswer(Record):
    before: ReplayFigures
    after: ReplayFigures
    waits: str
    site_conclusion: str
    explanation: str
    projects: list[ProjectOutcome]
    notes: list[str]


class WhatIfSummary(Record):
    id: str
    state: str
    progress: int
    department: str | None
    changes: list[str]
    since: datetime
    until: datetime
    conclusion: str
    error: str
    requester: str
    created_at: datetime
    ended_at: datetime | None
    applied_by: str | None
    applied_at: datetime | None
    requested_at: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("queued", "running")


class WhatIf(WhatIfSummary):
    answer: WhatIfAnswer | None
    may_apply: bool
    may_request: bool
    changed_since: list[str]
    advice: list[str]
    quota_requests: list[str]
