"""What a run will do, with every default filled in. `psoreg.planning` makes these from the user's config."""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

from psoreg.config.data import CalendarPeriod
from psoreg.config.schema import Metric, Report, Require, Scaling
from psoreg.config.search import Direction, Method, Output, SwarmRules, WeightSearch
from psoreg.config.split import SplitRule
from psoreg.config.window import Wavelet, WindowSpec


@dataclass(frozen=True)
class Task:
    """What is predicted from what, and on which rows. It is resolved before the rows are split."""

    network: Literal["elman", "bp"]
    output: Output
    window: WindowSpec | None
    """None for a table, in which each row is predicted from its own inputs."""
    wavelet: Wavelet | None
    calendar: list[CalendarPeriod]
    holidays: str | None
    known_ahead: list[str]
    manipulated: list[str]
    responses: list[str]
    monotonic: dict[str, Direction]
    logarithm: Literal["always", "never", "try"]
    normalize: Scaling
    split: SplitRule
    metric: Metric = "rmse"
    input_delays: dict[str, list[int]] = field(default_factory=dict)
    """The lags of the inputs that are not read at the horizon."""
    has_direct_network: bool = False
    state_space: Literal["always", "never", "try"] = "never"
    """Whether a simulation uses a state-space Elman network. With `try`, it competes with the NARX model."""

    @property
    def is_chronological(self) -> bool:
        return self.split.mode == "chronological"

    @property
    def is_simulation(self) -> bool:
        return self.window is not None and self.window.free_run

    @property
    def receives_measurements(self) -> bool:
        """Whether measured targets keep arriving in production, so that the model's recent errors are known."""
        return bool(self.window and self.window.expects_targets) and self.is_chronological and self.output == "linear"

    @property
    def allows_bias_correction(self) -> bool:
        return self.receives_measurements and bool(self.window and self.window.allows_bias_correction)


@dataclass(frozen=True)
class Plan:
    """A field without a docstring has the meaning of the config key of the same name."""

    name: str
    seed: int
    task: Task
    search_space: dict[str, Any]
    """Each tunable key that applies, with its fixed value, range or choices."""
    delays: tuple[int, ...]
    """The context delays; none for a BP network."""
    initializer: Literal["gentle", "nguyen-widrow"]
    ensemble_size: int
    refit: bool
    sparse: bool
    input_noise: float
    chunk: int | Literal["auto"]
    epochs: int
    final_epochs: int
    patience: int | Literal["auto"]
    max_search_row_count: int
    """The maximum number of training samples for a candidate."""
    max_final_row_count: int
    """The maximum number of training samples for a network of the final ensemble."""
    optimize: Literal["hyperparameters", "weights", "both", "none"]
    method: Method
    particle_count: int
    iteration_count: int
    search_fold_count: int | None
    """The number of folds on which a candidate is scored; None for all."""
    swarm_rules: SwarmRules
    weight_search: WeightSearch
    racing: bool
    time_limit: float
    """Infinite if there is none."""
    interval_level: float
    require: Require
    report: Report
    inactive_settings: dict[str, str]
    """Parameters of methods that the config does not select, each with the setting that it needs."""
    config_yaml: str
    """The config that reproduces this plan, for the run directory."""
    state_space: "Plan | None" = None
    """The plan of a state-space network that competes with this plan's NARX model."""

    @property
    def has_states(self) -> bool:
        return "network.states" in self.search_space

    def list_alternatives(self) -> list["Plan"]:
        """Return the plan of each kind of model that is fitted. They share the search's method and time limit."""
        if not self.state_space:
            return [self]
        time_limit = self.time_limit / 2
        return [
            replace(self.state_space, method=self.method, seed=self.seed, time_limit=time_limit),
            replace(self, state_space=None, time_limit=time_limit),
        ]

    def get_fitted_plan(self, selected_settings: dict[str, Any]) -> "Plan":
        """Return the plan of the kind of model that validation chose."""
        if self.state_space and "network.states" in selected_settings:
            return replace(self.list_alternatives()[0], time_limit=self.time_limit)
        return self

    def disable_search(self, network_count: int = 1) -> "Plan":
        """Return a plan that only trains `network_count` networks on each fold: no swarm, linear path or refit."""
        space = self.search_space | {
            "network.linear_path": self.task.is_simulation
        }  # a simulation requires its linear path
        return replace(
            self, search_space=space, optimize="none", ensemble_size=network_count, refit=False, state_space=None
        )
