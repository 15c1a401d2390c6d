from pathlib import Path

import pytest

import psoreg

CONFIG_PATHS = sorted((Path(__file__).parents[1] / "configs").glob("*.yaml"))

SHORT_SEARCH_SETTINGS = {"pso.swarm": 5, "pso.iterations": 1, "trainer.final_epochs": 300}
SETTINGS_BY_CONFIG = {
    "elman": {},  # the README's first run, as it is
    "elman-classic": {"pso.iterations": 6},
    "forecast": SHORT_SEARCH_SETTINGS | {"trainer.epochs": 20, "trainer.final_epochs": 60, "network.ensemble": 1},
}


@pytest.mark.parametrize("config", CONFIG_PATHS, ids=lambda path: path.stem)
def test_a_shipped_config_learns_its_sample_without_a_warning(config, tmp_path):
    metrics = psoreg.run(
        config, SETTINGS_BY_CONFIG.get(config.stem, SHORT_SEARCH_SETTINGS), out=tmp_path, jobs=1
    ).metrics
    (scores,) = metrics["metrics"]["test"].values()
    assert scores["r2"] > 0.85
    assert [finding for finding in metrics["findings"] if finding["level"] == "warning"] == []
