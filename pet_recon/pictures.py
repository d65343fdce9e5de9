"""Pictures of images: three slices of one, or several side by side with profiles."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from pet_sim.files import PathLike, atomic
from pet_sim.grid import Grid

_VIEWS = ((0, 1, 2), (0, 2, 1), (1, 2, 0))
"""The axes across a slice, up it and through it."""
_DPI = 110


def draw_slices(image: Grid, title: str, unit: str, path: PathLike) -> None:
    """Transverse, coronal and sagittal slices through the activity."""
    point_mm = point_of_interest(image)
    widths = [image.size_mm[across] for across, _, _ in _VIEWS]
    figure = Figure(figsize=(13, 5), layout="compressed")
    top = _brightest(image, point_mm)
    for axes, view in zip(figure.subplots(1, 3, width_ratios=widths), _VIEWS, strict=True):
        shown = _draw_slice(axes, image, view, point_mm, top)
        axes.set_title(f"{'xyz'[view[2]]} = {point_mm[view[2]]:.1f} mm", fontsize=10)
    figure.colorbar(shown, ax=figure.axes, label=unit, shrink=0.8)
    figure.suptitle(title, parse_math=False)
    _save(figure, path)


def draw_comparison(images: Mapping[str, Grid], point_mm: NDArray[Any], path: PathLike) -> None:
    """A column for each image, two slices through (x, y, z) `point_mm`, and three profiles.

    All share one grey scale, unless one's total is far from the first's, as in another unit.
    """
    figure = Figure(figsize=(max(11, 3.3 * len(images)), 10), layout="constrained")
    above, below = figure.subfigures(2, 1, height_ratios=(2.4, 1))
    columns = above.subplots(2, len(images), squeeze=False, sharex="row", sharey="row").T
    profiles = below.subplots(1, 3, sharey=True)
    totals = [image.values.sum(dtype=float) * image.voxel_ml for image in images.values()]
    shared_top = 1.3 * _brightest(next(iter(images.values())), point_mm)
    lines = []
    for (name, image), column, total in zip(images.items(), columns, totals, strict=True):
        top = shared_top if 0.5 < total / totals[0] < 2.5 else _brightest(image, point_mm)
        for axes, view in zip(column, _VIEWS, strict=False):
            shown = _draw_slice(axes, image, view, point_mm, top)
            axes.label_outer()
        column[0].set_title(name, parse_math=False, fontsize=10)
        above.colorbar(shown, ax=column[1], location="bottom", shrink=0.8).ax.locator_params(
            nbins=3
        )
        for axis, axes in enumerate(profiles):
            cut: list[Any] = list(_index(image, point_mm)[::-1])
            cut[2 - axis] = slice(None)
            style = {"color": "black"} if not lines else {"linewidth": 1}
            (line,) = axes.plot(image.coordinates_mm()[axis].ravel(), image.values[*cut], **style)
            axes.set_xlabel(f"{'xyz'[axis]} (mm)")
        lines.append(line)
    profiles[0].set_ylabel("Bq/mL, where calibrated")
    profiles[1].set_title("through ({:.0f}, {:.0f}, {:.0f}) mm".format(*point_mm), fontsize=10)
    for text in below.legend(lines, [f" {name}" for name in images], loc="outside right").texts:
        text.set_parse_math(False)
    _save(figure, path)


def point_of_interest(image: Grid) -> NDArray[np.float64]:
    """(x, y, z): the centre of the bright parts, or the brightest place if that centre is dark."""
    bright = image.values > 0.3 * image.values.max()
    if not bright.any():
        return image.centre_mm
    counts = [bright.sum(axis=others) for others in ((0, 1), (0, 2), (1, 2))]
    centre = [round(np.average(np.arange(len(each)), weights=each)) for each in counts]
    if any(each[at] < 0.2 * each.max() for each, at in zip(counts, centre, strict=True)):
        centre = list(np.unravel_index(image.values.argmax(), bright.shape)[::-1])
    return np.array(image.origin_mm) + np.multiply(centre, image.spacing_mm)


def _index(image: Grid, point_mm: NDArray[Any]) -> NDArray[np.intp]:
    """(x, y, z) of the nearest voxel."""
    index = np.rint((point_mm - np.array(image.origin_mm)) / image.spacing_mm).astype(np.intp)
    return index.clip(0, np.array(image.values.shape[::-1]) - 1)


def _slice(image: Grid, through: int, point_mm: NDArray[Any]) -> NDArray[Any]:
    return image.values.take(_index(image, point_mm)[through], axis=2 - through)


def _brightest(image: Grid, point_mm: NDArray[Any]) -> float:
    """The top of the grey scale: the slices' greatest value, but for a few noisy voxels."""
    values = np.concatenate([_slice(image, axis, point_mm).ravel() for axis in range(3)])
    lit = values[values > 0.1 * values.max()]
    return float(np.quantile(lit, 0.995)) if lit.size else 1.0


def _draw_slice(
    axes: Axes, image: Grid, view: tuple[int, int, int], point_mm: NDArray[Any], top: float
) -> Any:
    across, up, through = view
    low, high = image.low_mm, image.low_mm + image.size_mm
    axes.set(xlabel=f"{'xyz'[across]} (mm)", ylabel=f"{'xyz'[up]} (mm)")
    extent = (low[across], high[across], low[up], high[up])
    plane = _slice(image, through, point_mm)
    return axes.imshow(plane, "gray_r", vmin=0, vmax=top, origin="lower", extent=extent)


def _save(figure: Figure, path: PathLike) -> None:
    with atomic(path) as scratch:
        figure.savefig(scratch, format="png", dpi=_DPI, bbox_inches="tight")
