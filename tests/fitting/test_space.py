from collections import Counter

import numpy as np
from numpy.testing import assert_allclose

from psoreg.config import load_config
from psoreg.fitting.space import SearchSpace


def decode_values(key, setting, coordinates):
    space = SearchSpace({key: load_config({"data": {"path": "x.csv"}}, {key: setting}).get_value(key)})
    return [space.decode_position(np.array([coordinate]))[key] for coordinate in coordinates]


def test_integers_and_choices_are_equally_likely():
    coordinates = (np.arange(300) + 0.5) / 300
    assert Counter(decode_values("network.hidden", {"min": 2, "max": 4}, coordinates)) == {2: 100, 3: 100, 4: 100}
    assert decode_values("network.hidden", {"min": 2, "max": 4, "log": True}, [0, 1]) == [2, 4]
    assert (
        decode_values("network.activation", {"choices": ["tansig", "relu"]}, [0, 0.49, 0.5, 1])
        == ["tanh"] * 2 + ["relu"] * 2
    )


def test_a_logarithmic_range_of_rates_is_not_rounded_even_if_its_ends_are_whole():
    assert_allclose(
        decode_values("trainer.learning_rate", {"min": 1, "max": 10, "log": True}, [0, 0.5, 1]), [1, 10**0.5, 10]
    )
