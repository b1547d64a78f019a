from pathlib import Path

import pandas as pd
import pytest
from hypothesis import settings

settings.register_profile("fixed", derandomize=True, database=None, deadline=None)
settings.load_profile("fixed")


@pytest.fixture(scope="session")
def election_path():
    return Path(__file__).parents[1] / "examples" / "election.csv"


@pytest.fixture
def election(election_path):
    return pd.read_csv(election_path)
