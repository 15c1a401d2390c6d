"""The optimisers, by their names in `pso.method`."""

import numpy as np

from psoreg.config.search import Method, SwarmRules
from psoreg.swarm.de import DifferentialEvolution
from psoreg.swarm.ga import GeneticAlgorithm
from psoreg.swarm.gwo import GreyWolfOptimiser
from psoreg.swarm.population import Population
from psoreg.swarm.pso import Swarm
from psoreg.swarm.ssa import SparrowSearch
from psoreg.swarm.woa import WhaleOptimiser

_NON_PSO_CLASSES = {
    "ga": GeneticAlgorithm,
    "de": DifferentialEvolution,
    "gwo": GreyWolfOptimiser,
    "woa": WhaleOptimiser,
    "ssa": SparrowSearch,
    "random": Population,
}


def create_optimizer(
    method: Method,
    dimension_count: int,
    population_size: int,
    iteration_count: int,
    rules: SwarmRules,
    rng: np.random.Generator,
) -> Population:
    """With equal `rng` states, all methods start from the same positions. Only PSO uses `rules`."""
    if method == "pso":
        return Swarm(dimension_count, population_size, iteration_count, rules, rng)
    return _NON_PSO_CLASSES[method](dimension_count, population_size, iteration_count, rng)
