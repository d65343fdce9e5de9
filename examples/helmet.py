"""Compose a helmet with a neck ring, look at it, and see what the ring adds.

python examples/helmet.py [OUT] [ENGINE]
"""

import sys
from pathlib import Path

import pet_sim as ps

out = Path(sys.argv[1] if len(sys.argv) > 1 else "results/helmet")
engine = sys.argv[2] if len(sys.argv) > 2 else "gate"

helmet = ps.polyhedral(edge_mm=80)
collared = helmet + ps.ring(radius_mm=120, rings=8, material="bgo").moved(z_mm=-200)
head = ps.head(seed=1)
ps.show(collared, head, out=out / "helmet.png", overwrite=True)

studies = {
    out / name: ps.Study.of(scanner, head, activity_mbq=1, decays=300_000, engine=engine)
    for name, scanner in (("open", helmet), ("collared", collared))
}
for folder, run in ps.simulate_many(studies, report=False).items():
    summary = run.summary()
    sigma = summary.uncertainties()["sensitivity"]
    print(f"{folder.name}: sensitivity {summary.sensitivity:.2%} ± {sigma:.2%}")
