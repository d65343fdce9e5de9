"""How flat and how well calibrated a uniform cylinder comes out, and what SSRB's limit costs.

    python benchmarks/reconstruction_accuracy.py FOLDER [--scanner NAME]... [--scale 1]

The runs are simulated into FOLDER with the JAX engine, and reused if they are there. Each cylinder
gives about two million trues, times `--scale`. Pictures go to FOLDER too.
"""

import argparse
import json
from pathlib import Path

import numpy as np

import pet_recon
import pet_sim as ps
from pet_recon.sinograms import climb_sine
from pet_sim.events import end_points

# Scanner: the cylinder's diameter and length in mm, its centre, its MBq, and decays.
CYLINDERS = {
    "polyhedral": (120, (25, -15, 10), 30, 3e7),
    "ring": (120, (25, -15, 10), 30, 9e7),
    "jpet-total-body": (160, (60, -40, 100), 30, 12e7),
}
MARGIN_MM = 12


def region_means(image: ps.Grid, size_mm: float, centre_mm: tuple[int, ...]) -> np.ndarray:
    """15 equal parts of the interior: three thirds along z, each a core and four quarters."""
    x, y, z = (axis - at for axis, at in zip(image.coordinates_mm(), centre_mm, strict=True))
    reach_mm = size_mm / 2 - MARGIN_MM
    radius = np.hypot(x, y) / reach_mm
    across = np.where(radius**2 < 0.2, 4, 2 * (x > 0) + (y > 0))
    part = np.floor((z / reach_mm + 1) * 1.5).astype(int) * 5 + across
    inside = (radius < 1) & (np.abs(z) < reach_mm)
    return np.bincount(part[inside], image.values[inside]) / np.bincount(part[inside])


def cylinder(name: str, folder: Path, scale: float) -> None:
    size_mm, centre_mm, activity_mbq, decays = CYLINDERS[name]
    phantom = ps.cylinder(size_mm, size_mm).moved(*centre_mm)
    run = simulated(name, phantom, activity_mbq, decays * scale, folder / f"cylinder-{name}")
    true_bq_ml = activity_mbq * 1e6 / (np.pi * size_mm**3 / 4 / 1000)
    images = {}
    for method in ("osem", "fbp", "tof-fbp"):
        images[method] = image = pet_recon.reconstruct(run, method, only="true")
        means = region_means(image, size_mm, centre_mm)
        report(
            scanner=name,
            method=method,
            events=image.events,
            bias_percent=100 * (means.mean() / true_bq_ml - 1),
            worst_part_percent=100 * np.abs(means / means.mean() - 1).max(),
        )
    pet_recon.compare(run, images).draw(folder / f"cylinder-{name}.png", overwrite=True)


def obliquity(folder: Path) -> None:
    """The share of trues that FBP keeps, and the axial blur of a point 60 mm off its axis."""
    run = simulated("polyhedral", ps.point((60, 0, 0)), 1, 1e6, folder / "point")
    sines = climb_sine(*end_points(run.read()))
    for limit_deg in (2.5, 5, 10, 20, 40):
        grid = {"voxel_mm": 2, "shape": (91, 91, 91), "centre_mm": (0, 0, 0), "smooth_mm": 0}
        image = pet_recon.reconstruct(run, "fbp", max_angle_deg=limit_deg, **grid)
        x, y, z = image.coordinates_mm()
        profile = (image.values * (np.hypot(x - 60, y) < 20)).sum(axis=(1, 2))
        fine_mm = np.arange(-90, 90, 0.05)
        fine = np.interp(fine_mm, z.ravel(), profile)
        report(
            max_angle_deg=limit_deg,
            kept_percent=100 * np.mean(sines <= np.sin(np.radians(limit_deg))),
            axial_fwhm_mm=np.ptp(fine_mm[fine > fine.max() / 2]),
            axial_fwtm_mm=np.ptp(fine_mm[fine > fine.max() / 10]),
        )


def simulated(scanner: str, phantom: ps.Phantom, mbq: float, decays: float, out: Path) -> ps.Run:
    return ps.simulate(
        ps.load_scanner(scanner),
        phantom,
        activity_mbq=mbq,
        decays=int(decays),
        out=out,
        engine="jax",
        seed=1,
        workers=0,
        report=False,
    )


def report(**figures: object) -> None:
    rounded = {
        k: round(float(v), 2) if isinstance(v, np.floating) else v for k, v in figures.items()
    }
    print(json.dumps(rounded), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scanner", action="append", choices=list(CYLINDERS))
    parser.add_argument("--scale", type=float, default=1.0)
    arguments = parser.parse_args()
    for name in arguments.scanner or CYLINDERS:
        cylinder(name, arguments.folder, arguments.scale)
        if name == "polyhedral":
            obliquity(arguments.folder)


if __name__ == "__main__":
    main()
