"""The swarm's search over which proposals are used, and over their delays."""

from functools import cache

import numpy as np

from psoreg.config.plan import Plan
from psoreg.fitting.inputs.problem import InputProblem
from psoreg.fitting.inputs.screening import Proposal
from psoreg.fitting.inputs.surrogate import Surrogate
from psoreg.swarm.methods import create_optimizer

PARTICLE_COUNT = 10
ITERATION_COUNT = 12
_MAX_OFFSET = 3
_EXCLUDED_FRACTION = 0.3
"""Of a dimension. A proposal has passed a significance test, so most positions include it."""
# The fraction of the loss that a sensor, and a row's departure from the proposed delay, must save.
_SENSOR_PENALTY = 0.01
_OFFSET_PENALTY = 0.05

Choice = dict[str, list[int]]
"""The delays of each input that is used."""


class InputSpace:
    """The unit cube, with a dimension for each proposal's inclusion and, if delays are searched, one for its delay."""

    def __init__(self, plan: Plan, problem: InputProblem, proposals: list[Proposal]) -> None:
        self._problem = problem
        self._proposals = proposals
        self._max_offset = min(_MAX_OFFSET, problem.max_delay)
        self._compute_loss = cache(self._compute_penalized_loss)
        self._surrogate = Surrogate(plan, problem, proposals, self._max_offset)
        self.center = np.full(len(proposals) * (2 if self._max_offset else 1), 0.5)
        """The position of the proposals as they are."""

    def compute_fitness(self, position: np.ndarray) -> float:
        return self._compute_loss(tuple(self._decode_offsets(position).items()))

    def decode_position(self, position: np.ndarray) -> Choice:
        choice: Choice = {}
        for index, offset in self._decode_offsets(position).items():
            proposal = self._proposals[index]
            max_delay = self._problem.max_delay * (len(self._problem.input_features[proposal.column]) == 1)
            delay = min(max(proposal.delay + offset, 0), max_delay)
            choice[proposal.column] = sorted({*choice.get(proposal.column, []), delay})
        return choice

    def _decode_offsets(self, position: np.ndarray) -> dict[int, int]:
        proposal_count = len(self._proposals)
        offsets = np.rint((2 * position[-proposal_count:] - 1) * self._max_offset).astype(int).tolist()
        return {index: offsets[index] for index in range(proposal_count) if position[index] >= _EXCLUDED_FRACTION}

    def _compute_penalized_loss(self, offsets: tuple[tuple[int, int], ...]) -> float:
        sensor_count = len({self._proposals[index].column for index, _ in offsets})
        penalty = _SENSOR_PENALTY * sensor_count + _OFFSET_PENALTY * sum(abs(offset) for _, offset in offsets)
        return self._surrogate.compute_fitness(dict(offsets)) * float(np.exp(penalty))


def search_inputs(plan: Plan, space: InputSpace) -> np.ndarray:
    """Return the best position. One particle starts on the proposals as they are."""
    rng = np.random.default_rng([plan.seed, 3])
    swarm = create_optimizer(plan.method, len(space.center), PARTICLE_COUNT, ITERATION_COUNT, plan.swarm_rules, rng)
    swarm.positions[0] = space.center
    for _ in range(ITERATION_COUNT + 1):
        swarm.tell(np.array([space.compute_fitness(position) for position in swarm.ask()]))
    return swarm.best_position
