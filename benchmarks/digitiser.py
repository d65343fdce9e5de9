"""Singles a second through timeline, readout, electronics and sorter, on one core.

    python benchmarks/digitiser.py

A single is counted where GATE counts it: as it leaves the readout, before dead time and the energy
window. The rate of those that also pass the window is given too.
"""

import tempfile
import time

import numpy as np

import pet_sim as ps
from pet_sim.readout.chain import read_out
from pet_sim.readout.timeline import TimeSlice

DECAYS = 1_000_000
CASES = (("polyhedral", "head", (0.01, 40, 500)), ("jpet-total-body", "nema-iec", (59,)))


def main():
    print("| scanner | MBq | singles a second | those in the window | decays a second |")
    print("|---|---|---|---|---|")
    for scanner_name, phantom_name, activities in CASES:
        scanner, phantom = ps.load_scanner(scanner_name), ps.load_phantom(phantom_name)
        with tempfile.TemporaryDirectory() as out:
            settings = {"engine": "jax", "workers": 0, "keep_hits": True, "report": False}
            hits = ps.simulate(scanner, phantom, decays=DECAYS, out=out, **settings).read("hits")
        for activity_mbq in activities:
            whole = TimeSlice.of(
                ps.Acquisition.of_decays(DECAYS, activity_mbq, 6586.2), DECAYS, 1, 0
            )
            seconds = []
            for _ in range(3):
                start = time.process_time()
                tables, counts = read_out([hits], scanner, whole, np.random.SeedSequence(1))
                seconds.append(time.process_time() - start)
            amounts = (tables["counters"]["arrived"].sum(), counts["singles"], DECAYS)
            rates = " | ".join(f"{amount / min(seconds) / 1e6:.1f} million" for amount in amounts)
            print(f"| {scanner_name} | {activity_mbq:g} | {rates} |")


if __name__ == "__main__":
    main()
