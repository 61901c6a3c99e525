"""The part of a what-if's answer that a reader may see."""

from typing import TypedDict

from portal.models import WhatIf
from portal.simulator.conclusion import ProjectOutcome, by_size_of_effect
from portal.simulator.figures import WaitSummary
from portal.simulator.notes import WHAT_IS_LEFT_OUT
from portal.whatif.changes import Changes
from portal.whatif.replay_process import Answer
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.selectors.effects import join_words
from turnwell.quantities import format_count


class VisibleAnswer(TypedDict):
    before: WaitSummary
    after: WaitSummary
    site_conclusion: str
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
        site_conclusion=answer["site_conclusion"] if sees_the_site else "",
        projects=by_size_of_effect(projects),
        notes=_notes(what_if, answer, sees_the_site=sees_the_site),
    )


def _notes(what_if: WhatIf, answer: Answer, *, sees_the_site: bool) -> list[str]:
    changes = Changes.of(what_if)
    branch = what_if.scope
    pools = join_words(changes.pool_names, "and")
    notes = [f"The figures are of the work in {pools}, and in any pool that the same work could use.", WHAT_IS_LEFT_OUT]
    if answer["left_out"]:
        notes.append(f"The present site could not run {format_count(answer['left_out'], 'job')} of that period.")
    if not sees_the_site:
        notes.append(f"The work of other departments is replayed too, but only {branch.name} is shown.")
    if branch.depth > 0 and any(change.scope_id == branch.pk for change in changes.quotas):
        notes.append(f"If the departments above {branch.name} have too little left to give, the replay raises theirs.")
    return notes
