"""Sweep the polyhedron's edge over a Dask cluster, and plot its sensitivity to a head."""

import argparse
from pathlib import Path

from matplotlib.figure import Figure

import pet_sim as ps

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--out", type=Path, default=Path("results/edge-sweep"))
parser.add_argument("--edges-mm", type=float, nargs="+", default=[60, 70, 80, 100, 120])
parser.add_argument("--decays", type=float, default=2e5)
parser.add_argument("--engine", default="gate")
parser.add_argument("--scheduler", help="an existing cluster; by default a local one is started")
options = parser.parse_args()

head = ps.head()
studies = {
    options.out / f"edge-{edge_mm:g}": ps.Study.of(
        ps.polyhedral(edge_mm), head, activity_mbq=0.1, decays=options.decays, engine=options.engine
    )
    for edge_mm in options.edges_mm
}
with ps.connect(options.scheduler, engine=options.engine) as client:
    runs = ps.simulate_many(studies, client=client, report=False)

summaries = [run.summary() for run in runs.values()]
percent = [100 * summary.sensitivity for summary in summaries]
sigma = [100 * summary.uncertainties()["sensitivity"] for summary in summaries]
figure = Figure(layout="constrained")
axes = figure.subplots()
axes.errorbar(options.edges_mm, percent, sigma, marker="o", capsize=3)
axes.set(xlabel="edge (mm)", ylabel="trues a decay (%)", title="Sensitivity to a head")
figure.savefig(options.out / "sensitivity.png")
for edge_mm, value, run in zip(options.edges_mm, percent, runs.values(), strict=True):
    print(f"edge {edge_mm:g} mm: {len(run.scanner):,} crystals, sensitivity {value:.2f}%")
