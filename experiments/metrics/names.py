"""What a metric's name tells: whether it should fall or rise, and how likely a reader is to look for it."""

import re
from collections.abc import Iterable
from enum import StrEnum


class Goal(StrEnum):
    LOWEST = "lowest"
    HIGHEST = "highest"


_WORDS = {
    Goal.LOWEST: {"loss", "error", "err", "perplexity", "ppl", "nll", "mse", "rmse", "mae", "wer", "cer", "fid"},
    Goal.HIGHEST: {"accuracy", "acc", "auc", "auroc", "f1", "precision", "recall", "reward", "bleu", "rouge", "iou"},
}
_NOT_RESULTS = {"scale", "weight", "std", "time"}  # as in loss_scale, which is neither better low nor high
_COUNTERS = {"step", "steps", "global_step", "epoch", "epochs", "batches", "iteration"}


def guess_goal(name: str) -> Goal | None:
    """None unless the words of the name point one way."""
    words = set(_words_of(name))
    goals = [goal for goal, known in _WORDS.items() if words & known]
    return goals[0] if len(goals) == 1 and not words & _NOT_RESULTS else None


def rank_metrics(names: Iterable[str], first: str = "") -> list[str]:
    """`first`, then losses, other results and the rest, with counters last. `loss` comes before `layer_3/loss`."""

    def rank(name: str) -> tuple[object, ...]:
        words = _words_of(name)
        is_result = guess_goal(name) is not None
        among_results = (len(words), "loss" not in words) if is_result else ()
        return name != first, not is_result, among_results, name.lower() in _COUNTERS, _with_padded_numbers(name), name

    return sorted(set(names), key=rank)


def _with_padded_numbers(name: str) -> str:
    """For sorting `layer_2` before `layer_10`."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)


def _words_of(name: str) -> list[str]:
    return re.findall(r"f1|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
