import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from thc_nb.io.radiomics import co_occurrence, intensity, radiomics, shape, tone_differences, zones
from thc_nb.io.study import ImageSettings
from thc_nb.io.volumes import Volume, prepare

# The digital phantom of the Image Biomarker Standardisation Initiative (CC BY 4.0), with 0 outside its mask.
SLICES = [
    "14411 14611 41641 44641",
    "14411 11611 01311 44611",
    "14400 11111 11011 11611",
    "14400 11111 11111 11611",
]
PHANTOM = np.array([[list(map(int, row)) for row in rows.split()] for rows in SLICES]).T
REFERENCE = {  # each value, and IBSI's tolerance or else half of its last digit
    "surface to volume": (0.698, 0.004),
    "sphericity": (0.843, 0.005),
    "solidity": (0.961, 0.006),
    "diameter": (13.1, 0.1),
    "least axis": (8.54, 0.05),
    "elongation": (0.816, 0.005),
    "flatness": (0.749, 0.005),
    "centre of mass shift": (0.672, 0.004),
    "mean": (2.15, 0.005),
    "variance": (3.05, 0.005),
    "skewness": (1.08, 0.005),
    "kurtosis": (-0.355, 0.0005),
    "minimum": (1, 0),
    "10th percentile": (1, 0),
    "median": (1, 0),
    "90th percentile": (4, 0),
    "maximum": (6, 0),
    "interquartile range": (3, 0),
    "entropy": (1.27, 0.005),
    "GLCM joint entropy": (2.57, 0.005),
    "GLCM contrast": (5.12, 0.005),
    "GLCM dissimilarity": (1.38, 0.005),
    "GLCM inverse difference": (0.688, 0.0005),
    "GLCM correlation": (0.183, 0.0005),
    "GLCM cluster shade": (17.4, 0.05),
    "GLSZM small zone emphasis": (0.255, 0.0005),
    "GLSZM zone percentage": (0.0676, 0.00005),
    "GLSZM zone size entropy": (2.32, 0.005),
    "NGTDM coarseness": (0.0296, 0.00005),
    "NGTDM contrast": (0.584, 0.0005),
    "NGTDM busyness": (6.54, 0.005),
}


def test_the_measures_of_the_digital_phantom_are_the_reference_values():
    mask = PHANTOM > 0
    found = shape(PHANTOM, mask) | intensity(PHANTOM[mask], PHANTOM[mask])
    found |= co_occurrence(PHANTOM) | zones(PHANTOM) | tone_differences(PHANTOM)
    assert found == {name: pytest.approx(value, abs=within) for name, (value, within) in REFERENCE.items()}


def ellipsoid(spacing, turn):
    """Half-axes of 24, 18 and 12 mm, at 50 HU within -700, as one scanner or another would sample it."""
    sides = np.ceil(76 / np.array(spacing)).astype(int)
    matrix = Rotation.from_euler("x", turn, degrees=True).as_matrix() * spacing
    affine = from_matvec(matrix, -matrix @ (sides - 1) / 2)
    mask = (
        np.linalg.norm(
            (np.moveaxis(np.indices(sides), 0, 3) @ matrix.T + affine[:3, 3]) / [24, 18, 12], axis=3
        )
        <= 1
    )
    return Volume(np.where(mask, 50, -700).astype(np.int16), affine), mask


@pytest.mark.parametrize("spacing, turn", [((1, 1, 1), 0), ((0.7, 0.7, 3), 0), ((1.3, 1, 2), 25)])
def test_shape_and_depth_are_in_millimetres_on_any_grid(spacing, turn):
    scan, mask = ellipsoid(spacing, turn)
    found = radiomics(scan, mask)
    assert [found[name] for name in ("elongation", "flatness")] == pytest.approx([0.75, 0.5], abs=0.03)
    assert found["diameter"] == pytest.approx(48, abs=2.5)
    assert found["core mean"] == pytest.approx(50, abs=2) and found["ring mean"] < -600
    prepared = prepare(scan, mask, ImageSettings(shape=(32, 32, 32), field_of_view=(64, 64, 64)))
    assert ((prepared.depth > 0.5) == prepared.mask).mean() > 0.995
    assert 24 * prepared.depth[15:17, 15:17, 18].mean() - 12 == pytest.approx(12 - 5, abs=1.5)


@given(
    st.integers(0, 1000), st.floats(0.01, 0.9), st.sampled_from([0.3, 1, 5]), st.sampled_from([0, 1, 2000])
)
def test_any_mask_has_every_measure_as_a_number_or_as_missing(seed, share, spacing, noise):
    rng = np.random.default_rng(seed)
    sides = rng.integers(1, 7, 3)
    mask = rng.random(sides) < share
    mask.flat[0] = True
    found = radiomics(Volume(rng.normal(-1000, noise, sides), np.diag([spacing] * 3 + [1])), mask)
    assert len(found) == 39 and not np.isinf(list(found.values())).any()
    assert -1000 <= found["minimum"] <= found["median"] <= found["maximum"] <= 400
    assert 0 < found["sphericity"] < 1 and 0 < found["solidity"] <= 1 + 1e-9


def test_the_measures_do_not_depend_on_how_much_lies_around_the_ring():
    scan, mask = ellipsoid((1, 1, 2), 0)
    voxels = scan.voxels + ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 200, mask.shape), 1)
    wider = Volume(np.pad(voxels, 9), scan.affine @ from_matvec(np.eye(3), [-9] * 3))
    assert radiomics(wider, np.pad(mask, 9)) == pytest.approx(radiomics(Volume(voxels, scan.affine), mask))
