import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pet_sim as ps


@pytest.fixture(scope="session")
def small_ring():
    return ps.ring(radius_mm=60, rings=16, columns=8)


@pytest.fixture(scope="session")
def small_cylinder():
    return ps.cylinder(60, 40)


@pytest.fixture(scope="session")
def small_study(small_ring, small_cylinder):
    """The arguments of a simulation that takes a moment."""
    settings = {"decays": 40_000, "shards": 4, "engine": "jax", "workers": 0, "report": False}
    return {"scanner": small_ring, "phantom": small_cylinder, "activity_mbq": 20, **settings}


@pytest.fixture(scope="session")
def small_run(small_study, tmp_path_factory):
    return ps.simulate(**small_study, keep_hits=True, out=tmp_path_factory.mktemp("small") / "run")


@pytest.fixture(scope="session")
def assert_same_events():
    def check(first, second):
        assert first.summary() == second.summary()
        for table in ("coincidences", "delayeds", "counters"):
            np.testing.assert_equal(first.read(table), second.read(table))

    return check


@pytest.fixture(scope="session")
def gate_script():
    """Calls a function of `gate_scripts.py` in a process of its own, as Geant4 requires."""

    def call(name, folder, **arguments):
        script = Path(__file__).with_name("gate_scripts.py")
        done = subprocess.run(
            [sys.executable, script, name, folder],
            input=pickle.dumps(arguments),
            capture_output=True,
        )
        assert done.returncode == 0, (done.stdout + done.stderr).decode()[-3000:]
        return pickle.loads((folder / "result").read_bytes())

    return call
