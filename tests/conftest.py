import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def sample_data():
    """The folder of other people's files. Tests that need it skip without it."""
    folder = os.environ.get("POLYPET_TEST_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("POLYPET_TEST_DATA does not name a folder")
    return Path(folder)


@pytest.fixture(scope="session")
def command():
    """Runs one of the three commands in a process of its own, as a user would."""

    def run(name, *arguments, status=0, **options):
        program = Path(sys.executable).with_name(name)
        done = subprocess.run(
            [program, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.fixture
def command_here(monkeypatch, capsys):
    """Runs a command's `main` in this process, which has its kernels: status, output, errors."""

    def run(main, *arguments):
        monkeypatch.setattr(sys, "argv", ["command", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run
