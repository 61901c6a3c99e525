"""The searchers. They are plain Python: all that one remembers is its `state`, which is JSON."""

from typing import Any

from experiments.search.base import Grid, Search
from experiments.search.bayesian import Bayesian
from experiments.search.halving import Halving
from experiments.search.population import Population
from turnwell.experiments.config import Config
from turnwell.experiments.methods import Kind

_SEARCHES = {
    Kind.RANDOM: Search,
    Kind.GRID: Grid,
    Kind.BAYESIAN: Bayesian,
    Kind.HALVING: Halving,
    Kind.POPULATION: Population,
}


def search_for(config: Config, seed: int, state: dict[str, Any]) -> Search:
    """It changes `state` in place. An empty one starts a new search."""
    return _SEARCHES[config.method.kind](config.method, config.space, seed, state)
