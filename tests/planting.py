"""Synthetic outcomes on real scans. Each depends on one property of the tumour, and not on its volume."""

from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage, stats

KNOWN = ["density", "sphericity", "core"]
DEVELOPMENT = ["spread", "elongation", "surroundings"]
UNSEEN = ["grain", "cavities", "lopsidedness"]


def properties(hu, mask, spacing):
    """Measured on the original grid, and by none of the toolkit's code."""
    points, tumour = np.argwhere(mask) * spacing, hu[mask]
    blurred = ndimage.gaussian_filter(np.pad(1.0 * mask, 4), 1.5 / spacing)
    area = np.sqrt(sum(slope**2 for slope in np.gradient(blurred, *spacing))).sum() * spacing.prod()
    depth = ndimage.distance_transform_edt(np.pad(mask, 1), spacing)[np.pad(mask, 1)]
    deep, shallow = np.array_split(tumour[np.argsort(-depth, kind="stable")], 2)
    axes = np.linalg.eigvalsh(np.cov(points.T) + np.diag(spacing**2 / 12))
    centre = np.average(points, axis=0, weights=tumour + 1001) - points.mean(axis=0)
    return {
        "ml": len(tumour) * spacing.prod() / 1000,
        "density": np.median(tumour),
        "sphericity": (len(tumour) * spacing.prod()) ** (2 / 3) / area,
        "core": deep.mean() - shallow.mean(),
        "spread": tumour.std(),
        "elongation": axes[0] / axes[2],
        "surroundings": hu[~mask & (ndimage.distance_transform_edt(~mask, spacing) <= 5)].mean(),
        "grain": np.median(np.abs(hu - ndimage.gaussian_filter(hu, 2 / spacing))[mask]),
        "cavities": np.mean(tumour < -400),
        "lopsidedness": np.linalg.norm(centre),
    }


@cache
def measured(cohort: Path, patients):
    rows = {}
    for file in sorted((cohort / "ct").iterdir())[:patients]:
        scan, mask = nib.load(file), nib.load(cohort / "mask" / file.name).get_fdata() > 0
        spacing = np.array(scan.header.get_zooms())
        rows[file.name.partition(".")[0]] = properties(scan.get_fdata().clip(-1000, 400), mask, spacing)
    return pd.DataFrame(rows).T.rename_axis("id")


def plant(cohort: Path, seed: int, patients=None):
    """A table with `id`, a column of `noise`, each outcome, and its best possible score as `NAME_truth`."""
    found, rng = measured(cohort, patients), np.random.default_rng(seed)
    size, table = (
        np.log(found["ml"]),
        pd.DataFrame({"noise": rng.normal(size=len(found)).round(3)}, found.index),
    )
    for name in [*KNOWN, *DEVELOPMENT, *UNSEEN]:
        score = stats.norm.ppf(stats.rankdata(found[name]) / (len(found) + 1))
        truth = table[f"{name}_truth"] = stats.zscore(score - np.polyval(np.polyfit(size, score, 3), size))
        table[name] = 2.5 * truth - 0.8 + rng.logistic(size=len(table)) > 0
    return table.reset_index()
