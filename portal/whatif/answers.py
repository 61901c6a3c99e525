"""The part of a what-if's answer that a reader may see."""

from typing import TypedDict

from portal.models import WhatIf
from portal.simulator.conclusion import ProjectOutcome, Verdict, by_size_of_effect, compare_waits
from portal.simulator.figures import WaitSummary
from portal.simulator.notes import IS_APPROXIMATE, WHAT_IS_LEFT_OUT
from portal.whatif.changes import Changes, StandingQuota
from portal.whatif.replay_process import Answer
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.effects import join_words
from turnwell.quantities import format_count

_MAX_LOSERS_EXPLAINED = 10
_MAX_LIMITS_NAMED = 4


class VisibleAnswer(TypedDict):
    before: WaitSummary
    after: WaitSummary
    waits: str
    site_conclusion: str
    explanation: str
    projects: list[ProjectOutcome]
    notes: list[str]


def visible_answer(principal: Principal, what_if: WhatIf) -> VisibleAnswer | None:
    """Of other branches a head gets no figure, not even a sum, since that could be the figure of a single one."""
    answer: Answer | None = what_if.answer
    if not answer:
        return None
    sees_the_site = principal.can_everywhere(Permission.VIEW)
    projects = answer["projects"] + answer["other_projects"] if sees_the_site else answer["projects"]
    return VisibleAnswer(
        before=answer["before"],
        after=answer["after"],
        waits=compare_waits(answer["before"], answer["after"]),
        site_conclusion=answer["site_conclusion"] if sees_the_site else "",
        explanation=_explain_losses(what_if, answer),
        projects=by_size_of_effect(projects),
        notes=_notes(what_if, answer, sees_the_site=sees_the_site),
    )


def _explain_losses(what_if: WhatIf, answer: Answer) -> str:
    """A reader expects that nobody loses by more nodes. It names only limits in the branch and above it."""
    changes = Changes.of(what_if)
    grown_pool_ids = {change.pool_id for change in changes.nodes if change.after > change.before}
    losers = [outcome["name"] for outcome in answer["projects"] if outcome["verdict"] == Verdict.LOSES]
    if not grown_pool_ids or not losers:
        return ""
    projects = Scope.objects.projects().filter(name__in=losers[:_MAX_LOSERS_EXPLAINED]).only("path")
    scope_ids = {scope_id for project in projects for scope_id in project.lineage}
    changed = {change.key: change.after for change in changes.quotas}
    limits = []
    grown_pool_ids -= {change.pool_id for change in changes.nodes if change.scales_quotas}
    for quota in map(StandingQuota._make, sorted(what_if.quotas_then)):
        values = changed.get((quota.scope_id, quota.pool_id), quota.values)
        if quota.scope_id in scope_ids and quota.pool_id in grown_pool_ids and values and values["limit"] is not None:
            limits.append(f"{values['limit']} for {quota.kind} {quota.name} in {quota.pool}")
    explanation = "With more nodes, jobs start in another order, which can cost a project more than the nodes give it."
    if limits:
        explanation += f" Nodes raise no limit, such as {join_words(limits[:_MAX_LIMITS_NAMED], 'and')}."
    return explanation


def _notes(what_if: WhatIf, answer: Answer, *, sees_the_site: bool) -> list[str]:
    changes = Changes.of(what_if)
    branch = what_if.scope
    pools = join_words(changes.pool_names, "and")
    notes = [f"The figures are of the work in {pools}, and in any pool that the same work could use.", WHAT_IS_LEFT_OUT]
    if answer.get("is_approximate"):
        notes.append(IS_APPROXIMATE)
    scaled = [change.pool for change in changes.nodes if change.scales_quotas]
    if scaled:
        notes.append(
            f"Guarantees and limits in {join_words(scaled, 'and')} changed in proportion to the nodes, rounded down. "
            "That is only in the replay: after buying, you would set them yourself."
        )
    if answer["left_out"]:
        notes.append(f"The present site could not run {format_count(answer['left_out'], 'job')} of that period.")
    if not sees_the_site:
        notes.append(f"The work of other departments is replayed too, but only {branch.name} is shown.")
    if branch.depth > 0 and any(change.scope_id == branch.pk for change in changes.quotas):
        notes.append(f"If the departments above {branch.name} have too little left to give, the replay raises theirs.")
    return notes
