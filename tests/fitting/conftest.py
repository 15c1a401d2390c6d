import pytest

from psoreg.fitting.fit import fit_ensemble
from psoreg.workers import Workers


@pytest.fixture
def make_job(write_config, prepare_config):
    """Return the plan and the dataset for a DataFrame. Config sections are keywords, as for `write_config`."""
    return lambda frame, **sections: prepare_config(write_config(frame, **sections))


@pytest.fixture
def make_fit(make_job):
    """Fit a DataFrame in this process."""

    def make_fit(frame, random=False, **sections):
        plan, dataset = make_job(frame, **sections)
        return fit_ensemble(plan, dataset.training, Workers(), random=random)

    return make_fit
