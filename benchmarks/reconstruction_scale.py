"""The time and memory of the whole `pet-recon image` command, on a run made as long as one likes.

    python benchmarks/reconstruction_scale.py RUN [--events 1e8] [--cold] [OPTION OF image]...

With `--events`, links to the run's shards are repeated until there are so many prompts. The image
then means nothing, but the work is real. With `--cold` the caches start empty, so the scanner is
calibrated and every kernel is compiled.
"""

import argparse
import dataclasses
import json
import math
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pet_sim as ps
from pet_sim.runs.manifest import shard_path


def repeated(run: ps.Run, times: int, folder: Path) -> ps.Run:
    numbers = sorted(run.manifest.shards) * times
    for table in run.tables:
        (folder / table).mkdir(parents=True)
        for new, old in enumerate(numbers):
            shard_path(folder, table, new).symlink_to(shard_path(run.path, table, old).resolve())
    for path in run.path.glob("*.nii.gz"):
        (folder / path.name).symlink_to(path.resolve())
    shards = {new: run.manifest.shards[old] for new, old in enumerate(numbers)}
    dataclasses.replace(run.manifest, shards=shards).write(folder)
    return ps.open_run(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=ps.open_run)
    parser.add_argument("--events", type=float, default=1)
    parser.add_argument("--cold", action="store_true")
    given, options = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        times = math.ceil(given.events / given.run.summary().prompts)
        run = repeated(given.run, times, Path(folder, "run"))
        command = [
            sys.executable,
            "-c",
            "from pet_recon.cli import main; main()",
            "image",
            run.path,
        ]
        command += ["--out", Path(folder, "image.nii.gz"), "--json", *options]
        environment = os.environ | ({"POLYPET_CACHE": f"{folder}/cache"} if given.cold else {})
        start = time.perf_counter()
        done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE)
        seconds = time.perf_counter() - start
    used, image = resource.getrusage(resource.RUSAGE_CHILDREN), json.loads(done.stdout)
    print(
        f"{run.summary().prompts:,} prompts into {image['shape']} voxels by {image['method']}: "
        f"{seconds:.1f} s, {used.ru_utime + used.ru_stime:.0f} s of CPU, "
        f"{used.ru_maxrss * 1024 / 1e9:.2f} GB at most"
    )


if __name__ == "__main__":
    main()
