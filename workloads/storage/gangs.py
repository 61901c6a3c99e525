"""Tells whether the pending parts of a gang make up one save. No database, and no clock of its own.

The workers that wrote the last save of a kind are expected to write the next. Otherwise a worker that is stopped before
it has written its shard would leave shards of two saves.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from workloads.backends.agent.naming import family_of, step_number
from workloads.models import Checkpoint, Part

# Shards that are rewritten in place must all have been unchanged for this long after the last of them was written.
_MARGIN = 10**9  # nanoseconds


@dataclass(frozen=True)
class ReadySave:
    parts: list[Part]
    excused: frozenset[int] = frozenset()  # workers that used to write these checkpoints, and have given that up


class GangSaves:
    def __init__(self, pending: Sequence[Part], known: Sequence[Checkpoint], settled_at: Mapping[int, int]) -> None:
        """`known` has the run's checkpoints, the oldest first. `settled_at` has an entry for each of its workers."""
        self.pending = pending
        self.known = known
        self.settled_at = settled_at

    def ready(self) -> list[ReadySave]:
        by_step: dict[int | None, list[Part]] = defaultdict(list)
        for part in self.pending:
            by_step[step_number(part.name)].append(part)
        loose = by_step.pop(None, [])
        saves = []
        is_newest_step_ready = True
        newest_known = max((checkpoint.written_at.timestamp() * 1e9 for checkpoint in self._steps()), default=0)
        for step, parts in sorted(by_step.items(), key=lambda item: _written_at(item[1])):
            save = self._step_save(step, parts)
            saves += [save] if save else []
            is_newest_step_ready = bool(save) or _written_at(parts) < newest_known
        followers = [part for part in loose if part.saves and part.worker in self._last_writers(part)]
        if not followers:
            return [*saves, ReadySave(loose)] if loose else saves
        # A loose file such as `latest` may name the step that is still arriving.
        save = self._loose_save(loose, followers) if is_newest_step_ready else None
        return [*saves, save] if save else saves

    def _steps(self) -> list[Checkpoint]:
        return [checkpoint for checkpoint in self.known if step_number(checkpoint.name) is not None]

    def _step_save(self, step: int | None, parts: list[Part]) -> ReadySave | None:
        writers = _writers(parts)
        families = {family_of(part.name) for part in parts}
        steps = self._steps()
        same = [known for known in steps if known.is_present and step_number(known.name) == step]
        already = {worker for known in same for worker in known.writers}
        if any(part.is_rewrite for part in parts) and writers & already:
            return self._if_all_wrote(parts, already, is_rewrite=True, rounds=_rounds(parts))
        if same or not writers:
            return ReadySave(parts)
        earlier = [known for known in steps if family_of(known.name) in families]
        last_step = step_number(earlier[-1].name) if earlier else None
        expected = {worker for known in steps if step_number(known.name) == last_step for worker in known.writers}
        waiting_steps = {step_number(part.name) for part in self.pending if family_of(part.name) in families}
        return self._if_all_wrote(parts, expected, is_rewrite=False, rounds=len(waiting_steps))

    def _loose_save(self, parts: list[Part], followers: list[Part]) -> ReadySave | None:
        expected = {worker for part in followers for worker in self._last_writers(part)}
        return self._if_all_wrote(parts, expected, is_rewrite=True, rounds=_rounds(followers))

    def _last_writers(self, part: Part) -> set[int]:
        family = family_of(part.name)
        alike = (known for known in self.known if known.is_present and family_of(known.name) == family)
        return {worker for known in alike for worker in known.writers}

    def _if_all_wrote(
        self, parts: list[Part], expected: Collection[int], *, is_rewrite: bool, rounds: int
    ) -> ReadySave | None:
        """An absent worker is excused once the others have saved twice, and it has confirmed that it has nothing."""
        expected = self.settled_at.keys() & set(expected)
        absent = expected - _writers(parts)
        settled_by = _written_at(parts) + _MARGIN
        if absent and (rounds < 2 or any(self.settled_at[worker] < settled_by for worker in absent)):
            return None
        if is_rewrite and len(expected - absent) > 1:
            for part in parts:
                is_settled = max(part.looked_at, self.settled_at[part.worker]) >= settled_by
                if part.saves and not (is_settled or part.is_saved_at_stop):
                    return None
        return ReadySave(parts, frozenset(absent))


def _writers(parts: Collection[Part]) -> set[int]:
    return {part.worker for part in parts if part.saves}


def _rounds(parts: Collection[Part]) -> int:
    return max(part.saves for part in parts)


def _written_at(parts: Collection[Part]) -> int:
    return max((part.written_at for part in parts if part.saves), default=0)
