"""Tells whether the pending parts of a gang make up one save. This module makes no query and reads no clock.

The workers that wrote the last save of a kind are expected to write the next. Otherwise a worker that is stopped before
it has written its shard would leave shards of two saves.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from workloads.backends.agent.file_names import family_of, step_number
from workloads.models import Checkpoint, Part

# Shards that are rewritten in place must all have been unchanged for this long after the last of them was written.
_SETTLING_NS = 10**9


@dataclass(frozen=True)
class ReadySave:
    parts: list[Part]
    retired_writers: frozenset[int] = frozenset()  # workers that used to write these checkpoints, and have stopped


class GangSaves:
    def __init__(
        self, pending: Sequence[Part], checkpoints: Sequence[Checkpoint], settled_at: Mapping[int, int]
    ) -> None:
        """`checkpoints` are the run's, the oldest first. `settled_at` says up to when each worker has stored all."""
        self.pending = pending
        self.checkpoints = checkpoints
        self.step_checkpoints = [checkpoint for checkpoint in checkpoints if step_number(checkpoint.name) is not None]
        self.settled_at = settled_at

    def ready_saves(self) -> list[ReadySave]:
        parts_by_step: dict[int | None, list[Part]] = defaultdict(list)
        for part in self.pending:
            parts_by_step[step_number(part.name)].append(part)
        loose_parts = parts_by_step.pop(None, [])
        saves = []
        is_newest_step_ready = True
        last_committed_at = max((step.written_at.timestamp() * 1e9 for step in self.step_checkpoints), default=0)
        for number, parts in sorted(parts_by_step.items(), key=lambda item: _written_at(item[1])):
            save = self._step_save(number, parts)
            if save:
                saves.append(save)
            is_newest_step_ready = bool(save) or _written_at(parts) < last_committed_at
        loose_save = self._loose_save(loose_parts, is_newest_step_ready=is_newest_step_ready)
        return [*saves, loose_save] if loose_save else saves

    def _step_save(self, number: int | None, parts: list[Part]) -> ReadySave | None:
        writers = writers_of(parts)
        committed = [checkpoint for checkpoint in self._checkpoints_of_step(number) if checkpoint.is_present]
        committed_writers = _checkpoint_writers(committed)
        if any(part.is_rewrite for part in parts) and writers & committed_writers:
            rounds = max(part.saves for part in parts)
            return self._save_if_all_wrote(parts, expected=committed_writers, is_rewrite=True, rounds=rounds)
        if committed or not writers:
            return ReadySave(parts)
        families = {family_of(part.name) for part in parts}
        earlier = [checkpoint for checkpoint in self.step_checkpoints if family_of(checkpoint.name) in families]
        previous_number = step_number(earlier[-1].name) if earlier else None
        expected = _checkpoint_writers(self._checkpoints_of_step(previous_number))
        pending_steps = {step_number(part.name) for part in self.pending if family_of(part.name) in families}
        return self._save_if_all_wrote(parts, expected=expected, is_rewrite=False, rounds=len(pending_steps))

    def _loose_save(self, parts: list[Part], *, is_newest_step_ready: bool) -> ReadySave | None:
        rewrites = [part for part in parts if part.saves and part.worker in self._last_writers(part)]
        if not rewrites:
            return ReadySave(parts) if parts else None
        if not is_newest_step_ready:  # a loose file such as `latest` may name the step that is still arriving
            return None
        expected = {worker for part in rewrites for worker in self._last_writers(part)}
        rounds = max(part.saves for part in rewrites)
        return self._save_if_all_wrote(parts, expected=expected, is_rewrite=True, rounds=rounds)

    def _checkpoints_of_step(self, number: int | None) -> list[Checkpoint]:
        return [checkpoint for checkpoint in self.step_checkpoints if step_number(checkpoint.name) == number]

    def _last_writers(self, part: Part) -> set[int]:
        family = family_of(part.name)
        return _checkpoint_writers(
            checkpoint
            for checkpoint in self.checkpoints
            if checkpoint.is_present and family_of(checkpoint.name) == family
        )

    def _save_if_all_wrote(
        self, parts: list[Part], *, expected: set[int], is_rewrite: bool, rounds: int
    ) -> ReadySave | None:
        """An absent worker is retired once the others have saved twice, and it has confirmed that it has nothing."""
        expected = self.settled_at.keys() & expected
        absent = expected - writers_of(parts)
        must_settle_after = _written_at(parts) + _SETTLING_NS
        if absent and (rounds < 2 or any(self.settled_at[worker] < must_settle_after for worker in absent)):
            return None
        if is_rewrite and len(expected - absent) > 1:
            for part in parts:
                is_settled = max(part.looked_at, self.settled_at[part.worker]) >= must_settle_after
                if part.saves and not (is_settled or part.is_saved_at_stop):
                    return None
        return ReadySave(parts, retired_writers=frozenset(absent))


def writers_of(parts: Collection[Part]) -> set[int]:
    """The workers that have written more than logs."""
    return {part.worker for part in parts if part.saves}


def _checkpoint_writers(checkpoints: Iterable[Checkpoint]) -> set[int]:
    return {worker for checkpoint in checkpoints for worker in checkpoint.writers}


def _written_at(parts: Collection[Part]) -> int:
    return max((part.written_at for part in parts if part.saves), default=0)
