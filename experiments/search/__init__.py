"""The search algorithms. Start with `base`.

All that a searcher remembers is its `state`, which is stored as JSON: its keys, and the order of random draws, must not
change. These modules may import `turnwell.experiments`, and nothing of Django.
"""

from typing import Any

from experiments.search.base import GridSearcher, Searcher
from experiments.search.bayesian import BayesianSearcher
from experiments.search.halving import HalvingSearcher
from experiments.search.population import PopulationSearcher
from turnwell.experiments.config import ExperimentConfig
from turnwell.experiments.methods import SearchKind

_SEARCHER_CLASSES = {
    SearchKind.RANDOM: Searcher,
    SearchKind.GRID: GridSearcher,
    SearchKind.BAYESIAN: BayesianSearcher,
    SearchKind.HALVING: HalvingSearcher,
    SearchKind.POPULATION: PopulationSearcher,
}


def create_searcher(config: ExperimentConfig, seed: int, state: dict[str, Any]) -> Searcher:
    """The searcher changes `state` in place. An empty state starts a new search."""
    return _SEARCHER_CLASSES[config.method.kind](config.method, config.space, seed, state)
