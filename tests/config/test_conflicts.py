import pytest

from psoreg.errors import ConfigError
from psoreg.evaluation.data_summary import summarize_data


@pytest.mark.parametrize(
    "settings",
    [
        {"logarithm": True, "network.output": "logistic"},
        {"window.adapt": True, "split.mode": "shuffled"},
        {"window.adapt": True, "network.output": "logistic"},
        {"network.linear_path": True, "network.output": "logistic"},
        {"network.hidden2": 4, "window.free_run": True},
        {"split.test": 0.2, "split.test_groups": ["a"]},
        {"trainer.learning_rate": 0.1},
        {"split.validation": 0.15},
        {"pso.weights": {"bound": 3}},
    ],
    ids=" and ".join,
)
def test_conflicting_settings_are_rejected_by_name(make_plan_and_dataset, make_series, settings):
    with pytest.raises(ConfigError) as error_info:
        make_plan_and_dataset(make_series(), settings)
    assert all(key in str(error_info.value) for key in settings)


@pytest.mark.parametrize(
    "settings",
    [{"logarithm": True, "window.wavelet": {}}, {"window.adapt": True, "window.seasons": [24]}],
    ids=" and ".join,
)
def test_compatible_settings_are_accepted(make_config, make_series, settings):
    config = make_config(make_series(), settings)
    assert all(config.get_value(key) for key in settings)


def test_parameter_of_an_unselected_method_is_reported(make_plan_and_dataset, make_series):
    settings = {"trainer.algorithm": "lm", "trainer.learning_rate": 0.1}
    expected = "trainer.learning_rate, which needs trainer.algorithm gdx or adam"
    assert dict(summarize_data(*make_plan_and_dataset(make_series(), settings)))["No effect"] == expected
