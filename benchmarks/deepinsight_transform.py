"""Time the DeepInsight transform beside pyDeepInsight, on the same tables.

    pip install --target PEERS torch==2.13.0
    pip install --target PEERS --no-deps pyDeepInsight==0.2.3 opencv-python-headless \
        scikit-learn joblib threadpoolctl narwhals
    PYTHONPATH=PEERS python benchmarks/deepinsight_transform.py

Each side fits on the first rows of a table, and then makes an image of every row: all at once, and
in the batches that training uses. pyDeepInsight takes scaled features, so scikit-learn scales them,
and multiplies them out for "modified". It makes one channel, not its default three.
"""

import importlib.util
import sys
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest.mock import MagicMock

import jax
import numpy as np

from pet_learn import DeepInsight

BATCH = 128
# name, rows to fit, rows in all, columns, degree, image size
CASES = [
    ("raw", 30_000, 130_000, 6, None, 30),
    ("modified", 30_000, 130_000, 6, 4, 30),
    ("modified, 120 x 120", 3_000, 13_000, 6, 4, 120),
    ("2,000 columns", 2_000, 2_000, 2_000, 1, 120),
]


def fit_ours(table: Any, degree: int | None, size: int) -> DeepInsight:
    return DeepInsight.fit(table, degree=degree, size=size)


def fit_theirs(table: Any, degree: int | None, size: int) -> Callable[[Any], Any]:
    # Its feature selection, which is not timed, would need torchvision and grad-cam.
    sys.modules["pyDeepInsight.feature_selection"] = MagicMock()
    import sklearn
    from pyDeepInsight import ImageTransformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import MinMaxScaler, PolynomialFeatures

    sklearn.set_config(skip_parameter_validation=True)
    steps = [MinMaxScaler(clip=True)]
    if degree and degree > 1:
        steps += [PolynomialFeatures(degree, include_bias=False), MinMaxScaler(clip=True)]
    features = make_pipeline(*steps)
    images = ImageTransformer("pca" if degree else "kpca", pixels=size)
    images.fit(features.fit_transform(table))
    return lambda rows: images.transform(features.transform(rows), img_format="scalar")


def in_batches(transform: Callable[[Any], Any], table: Any) -> None:
    starts = range(0, len(table) - BATCH + 1, BATCH)
    deque((np.asarray(transform(table[start : start + BATCH])) for start in starts), maxlen=0)


def milliseconds(work: Callable[[], Any]) -> float:
    """The best of three."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return 1000 * min(times)


def main() -> None:
    if not (has_peer := importlib.util.find_spec("pyDeepInsight")):
        print("pyDeepInsight is not installed, so only ours is timed.")
    random = np.random.default_rng(0)
    print(f"{'table':22}{'step':12}  ours_ms  theirs_ms  ratio")
    for name, fitted, rows, columns, degree, size in CASES:
        table = random.beta(*random.uniform(1, 6, (2, columns)), (rows, columns)).astype("f4")
        layout = fit_ours(table[:fitted], degree, size)
        peer = fit_theirs(table[:fitted], degree, size) if has_peer else layout.transform
        steps = {
            "fit": [partial(fit, table[:fitted], degree, size) for fit in (fit_ours, fit_theirs)],
            "all at once": [partial(each, table) for each in (layout.transform, peer)],
            "in batches": [
                partial(in_batches, each, table) for each in (jax.jit(layout.images), peer)
            ],
        }
        for step, (our_work, their_work) in steps.items():
            line = f"{name:22}{step:12}{(ours := milliseconds(our_work)):9.1f}"
            if has_peer:
                line += f"{(theirs := milliseconds(their_work)):11.1f}{theirs / ours:7.1f}"
            print(line, flush=True)


if __name__ == "__main__":
    main()
