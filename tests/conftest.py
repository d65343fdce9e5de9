import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def sample_data():
    """The folder of other people's files. Tests that need it skip without it."""
    folder = os.environ.get("POLYPET_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("POLYPET_TEST_DATA does not name a folder")
    return Path(folder)
