"""Config sections that describe the network, its trainer and the swarm."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field, field_validator

from psoreg.config.base import SearchDomain, Section, Tunable

_MATLAB_NAMES = {
    "tansig": "tanh",
    "logsig": "logistic",
    "poslin": "relu",
    "purelin": "linear",
    "traingdx": "gdx",
    "trainlm": "lm",
    "trainscg": "scg",
    "trainbr": "br",
    "trainbfg": "lbfgs",
}


def _normalize_name(value: Any) -> Any:
    return _MATLAB_NAMES.get(value.lower(), value.lower()) if isinstance(value, str) else value


NameNormalizer = BeforeValidator(_normalize_name)
Activation = Literal["tanh", "logistic", "relu"]
Encoding = Literal["none", "piecewise"]
Algorithm = Literal["lbfgs", "lm", "br", "scg", "gdx", "adam"]
Direction = Literal["increasing", "decreasing"]
Output = Literal["linear", "logistic"]
Method = Literal["pso", "ga", "de", "gwo", "woa", "ssa", "random"]
METHODS: tuple[Method, ...] = get_args(Method)


class Network(Section):
    type: Annotated[Literal["elman", "bp"], NameNormalizer] | None = None
    """Default: elman with a window block, a time column or a single column, else bp. With `window.free_run`,
    validation chooses."""
    hidden: Annotated[int | SearchDomain, Tunable(Annotated[int, Field(ge=1, le=1000)])] | None = None
    """Units in the hidden layer. Default: a range that grows with the data."""
    states: Annotated[int | SearchDomain, Tunable(Annotated[int, Field(ge=1, le=20)])] | None = None
    """States of the Elman network that simulates with `window.free_run`. Default: a range that grows with the data."""
    hidden2: Annotated[int | SearchDomain, Tunable(Annotated[int, Field(ge=0, le=1000)])] | None = None
    """Units in a second, dense layer; 0 is none. Default: searched."""
    activation: Annotated[Activation | SearchDomain, Tunable(Annotated[Activation, NameNormalizer])] | None = None
    """tanh, logistic or relu. Default: searched for bp, tanh for elman."""
    encoding: Annotated[Encoding | SearchDomain, Tunable(Annotated[Encoding, NameNormalizer])] | None = None
    """none, or piecewise: each numeric input also enters as up to eight ramps between its quantiles.
    Default: searched for a table if `hidden` is left out, else none."""
    context_delays: list[Annotated[int, Field(ge=1, le=1000)]] = Field([1], min_length=1)
    """Steps back from which an Elman network feeds back its hidden state; [1, 2] is MATLAB's `elmannet(1:2)`."""
    linear_path: Annotated[bool | SearchDomain, Tunable(bool)] | None = None
    """A ridge model beside the network, which then learns the ridge model's residuals. Default: searched."""
    select_inputs: bool | None = None
    """Whether to [drop the inputs](inputs-and-delays.md) that do not help. true does so unless the error clearly rises.
    Default: if `data.inputs` is left out, where validation shows a gain."""
    output: Annotated[Output, NameNormalizer] = "linear"
    """linear, or logistic for 0/1 targets."""
    monotonic: dict[str, Direction] = {}
    """Inputs in which every prediction is increasing or decreasing, such as `{air: increasing}`."""
    start: Literal["gentle", "nguyen-widrow"] = "gentle"
    """The random starting weights: gentle (small, with a slowly decaying context) or nguyen-widrow, as in MATLAB."""
    ensemble: int | None = Field(None, ge=1, le=100)
    """How many of the best candidates are averaged. Default: depends on the data's size."""
    refit: bool | None = None
    """After validation, go on training their networks on all training rows. Default: true with several folds."""

    @field_validator("context_delays")
    @classmethod
    def _deduplicate_delays(cls, delays: list[int]) -> list[int]:
        return sorted(set(delays))


class Trainer(Section):
    algorithm: Annotated[Algorithm | SearchDomain, Tunable(Annotated[Algorithm, NameNormalizer])] | None = None
    """lbfgs, lm, br, scg, gdx or adam; MATLAB's names (trainlm ...) also work. Default: lbfgs."""
    learning_rate: Annotated[float | SearchDomain, Tunable(Annotated[float, Field(gt=0, le=1e6)])] | None = None
    """The first step size of gdx and adam. Default: searched for those two."""
    weight_decay: Annotated[float | SearchDomain, Tunable(Annotated[float, Field(ge=0, le=1e6)])] | None = None
    """d in mean(e²) + d·sum(w²). Default: searched."""
    sparse: bool | None = None
    """Reduce the decay for large weights, which prunes the small ones. Default: true if `weight_decay` is left out."""
    input_noise: float = Field(0.01, ge=0, le=1)
    """The linear path is fitted, and networks that read a window are chosen, as if inputs had this noise, in SDs."""
    chunk: Annotated[int, Field(ge=1, le=10_000)] | Literal["auto"] = "auto"
    """Targets trained per pass through an Elman window. 1 is each window on its own; auto is half a long window."""
    epochs: int | None = Field(None, ge=0)
    """The maximum epochs for a candidate. Default: what the work budget allows."""
    final_epochs: int | None = Field(None, ge=0)
    """The maximum epochs for the networks that are kept. Default: what the work budget allows."""
    patience: Annotated[int, Field(ge=0)] | Literal["auto"] | None = None
    """Epochs without a better validation error before training stops; 0 turns early stopping off. auto waits longer the
    later the best epoch was, and also stops once the training error has converged. Default: auto if settings are
    searched, else 50."""
    max_rows: int = Field(100_000, ge=100)
    """A network that is kept trains on at most this many samples, spread evenly over its training rows."""


class Inertia(Section):
    start: float = Field(ge=0, le=2)
    end: float = Field(ge=0, le=2)


def _expand_inertia(value: Any) -> Any:
    return {"start": value, "end": value} if isinstance(value, int | float) else value


class WeightSearch(Section):
    bound: float = Field(1.5, gt=0)
    """Each weight lies within plus or minus this."""
    loss: Annotated[Literal["mse", "mae"], NameNormalizer] | None = None
    """The fitness: mse or mae of one pass over the training rows. Default: as `metric` says."""
    penalty: float = Field(0, ge=0)
    """This times sum(w²) is added to the fitness."""


class Pso(Section):
    method: Annotated[Method, NameNormalizer] = "pso"
    """The [optimiser](compare.md#rival-optimisers): pso, ga, de, gwo, woa, ssa (sparrow search) or random.
    The keys from `w` to `gather` apply to pso alone."""
    optimize: Literal["hyperparameters", "weights", "both", "none"] = "hyperparameters"
    """What the swarm searches: hyperparameters, weights, both (one after the other) or none."""
    swarm: int | None = Field(None, ge=1, le=10_000)
    """Particles. Default: depends on the data's size."""
    iterations: int | None = Field(None, ge=0, le=1_000_000)
    """Moves after the first evaluation. Default: up to 10 for a table's settings, 3 for a series'; 40 for weights."""
    folds: int | None = Field(None, ge=1)
    """A candidate is scored on this many of the last folds; the finalists use all.
    Default: 3 for a shuffled split if `iterations` is left out, else all."""
    w: Annotated[Inertia, BeforeValidator(_expand_inertia)] | None = None
    """Inertia: one number, or `{start, end}` for a linear schedule over the iterations.
    Default: 0.9 to 0.4; if settings are searched, 0.7 to 0.4, or 0.5 to 0.2 for up to 5 moves."""
    c1: float = Field(1.5, ge=0)
    """The cognitive coefficient: the attraction to a particle's best position."""
    c2: float = Field(1.5, ge=0)
    """The social coefficient: the attraction to the swarm's best position."""
    vmax: float | None = Field(None, gt=0)
    """The maximum velocity, as a fraction of each dimension's range.
    Default: 0.5 if settings are searched, else 0.2."""
    start_velocity: Literal["random", "zero"] | None = None
    """zero, or random within vmax. Default: random if settings are searched for over 5 moves, else zero."""
    boundary: Literal["clip", "bounce"] = "bounce"
    """What a particle does at a bound: clip (stays on it) or bounce."""
    greedy: bool = False
    """Keep a move only if it improves the particle."""
    gather: bool = False
    """In the last five iterations, put a particle that moved less than 1e-4 onto the swarm's best."""
    weights: WeightSearch = WeightSearch.model_construct()
    """For a search over weights."""
    racing: bool = True
    """Abandon a candidate whose first folds are far worse than those of the best candidates."""
    max_rows: int = Field(10_000, ge=100)
    """A candidate trains on at most this many samples, spread evenly over its training rows."""
    time_limit: float | None = Field(None, gt=0)
    """Seconds after which the search ends with the best so far."""


@dataclass(frozen=True)
class SwarmRules:
    """How particles move. Each field means what the config's `pso` key of that name does."""

    inertia: tuple[float, float]
    """At the first and at the last move."""
    c1: float
    c2: float
    vmax: float
    start_velocity: Literal["random", "zero"]
    boundary: Literal["clip", "bounce"]
    greedy: bool
    gather: bool
