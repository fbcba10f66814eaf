import gzip
import resource
import shutil
import sys

import nibabel as nib
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicoms import CENTRE_RAS, RADIUS, write_series, write_structures
from monai import transforms
from nibabel.affines import apply_affine
from scipy import ndimage
from scipy.spatial.transform import Rotation
from studies import run

from thc_nb import InputError, read_mask, read_scan
from thc_nb.io.images import load_mask, load_scan
from thc_nb.io.study import ImageSettings
from thc_nb.io.volumes import check_hounsfield, prepare

pytestmark = pytest.mark.filterwarnings("ignore:The value length")
TURN = Rotation.from_euler("xyz", [15, -10, 25], degrees=True).as_matrix().T
TILT = np.radians(20)
UNEVEN = [*range(0, 24, 4), *range(24, 34), *range(34, 62, 3)]
GEOMETRIES = {
    "axial": {},
    "feet first": {"across": (-1, 0, 0), "advance": (0, 0, -1)},
    "coronal": {"down": (0, 0, -1), "advance": (0, 1, 0)},
    "oblique": {"across": TURN[0], "down": TURN[1], "advance": TURN[2]},
    "tilted": {"down": (0, np.cos(TILT), -np.sin(TILT))},
    "uneven": {"depths": UNEVEN},
    "tilted and uneven": {"down": (0, np.cos(TILT), -np.sin(TILT)), "depths": UNEVEN},
}


def dice(one, other):
    return 2 * (one & other).sum() / (one.sum() + other.sum())


def save(path, voxels, affine=None):
    nib.save(nib.Nifti1Image(voxels, np.eye(4) if affine is None else affine), path)
    return path


def lung(shape=(24, 20, 12)):
    return np.random.default_rng(0).integers(-1000, 100, shape, dtype=np.int16)


@pytest.mark.parametrize("geometry", GEOMETRIES)
def test_every_voxel_of_a_ball_lands_where_it_is(tmp_path, geometry):
    write_series(tmp_path, **GEOMETRIES[geometry])
    (tmp_path / "notes.txt").write_text("not DICOM")
    write_structures(tmp_path / "RS")
    scan = load_scan(tmp_path)
    assert nib.aff2axcodes(scan.affine) == ("R", "A", "S")
    axes = scan.affine[:3, :3] / scan.spacing
    np.testing.assert_allclose(axes.T @ axes, np.eye(3), atol=1e-4)
    assert scan.voxels.max() == 50
    assert np.median(scan.voxels) == -800
    offsets = apply_affine(scan.affine, np.indices(scan.voxels.shape).transpose(1, 2, 3, 0)) - CENTRE_RAS
    distance, ball = np.linalg.norm(offsets, axis=-1), scan.voxels > -375
    assert np.abs(offsets[ball].mean(axis=0)).max() < scan.spacing.min()
    assert np.abs(distance[ball != (distance <= RADIUS)] - RADIUS).max(initial=0) < 2
    mask = load_mask(tmp_path, scan, "gtv-1")
    assert dice(mask, distance <= RADIUS) > 0.94
    prepared = prepare(
        scan, mask, ImageSettings(shape=(32, 32, 32), field_of_view=(32, 32, 32), window=(-800, 50))
    )
    assert prepared.voxels.sum(dtype=float) == pytest.approx(4 / 3 * np.pi * RADIUS**3, rel=0.04)
    assert ndimage.center_of_mass(prepared.voxels.astype(float)) == pytest.approx([15.5] * 3, abs=0.7)


def _compress(source, target, form):
    dataset = pydicom.dcmread(source)
    if form == "RLE":
        dataset.compress(pydicom.uid.RLELossless)
    else:
        writer = sitk.ImageFileWriter()
        writer.SetImageIO("GDCMImageIO")
        writer.SetFileName(str(target))
        writer.UseCompressionOn()
        writer.SetCompressor(form)
        writer.Execute(sitk.GetImageFromArray(dataset.pixel_array))
        packed = pydicom.dcmread(target)
        dataset["PixelData"], dataset.file_meta.TransferSyntaxUID = (
            packed["PixelData"],
            packed.file_meta.TransferSyntaxUID,
        )
    assert dataset.file_meta.TransferSyntaxUID.is_compressed
    dataset.save_as(target, implicit_vr=False, little_endian=True)


@pytest.mark.parametrize("form", ["RLE", "JPEG", "JPEG2000"])
def test_compressed_slices_keep_their_slopes_and_padding(tmp_path, form):
    write_series(tmp_path / "plain")
    (tmp_path / "packed").mkdir()
    for file in (tmp_path / "plain").iterdir():
        _compress(file, tmp_path / "packed" / file.name, form)
    np.testing.assert_array_equal(load_scan(tmp_path / "packed").voxels, load_scan(tmp_path / "plain").voxels)


@pytest.mark.parametrize(
    "form", ["as is", "shuffled", "reoriented", "RLE", "JPEG", "JPEG2000", "nrrd", "mha", "mhd"]
)
def test_sarcoma_is_the_same_in_every_form(data, tmp_path, form):
    source, path = data / "sarcoma_scan", tmp_path
    files = np.random.default_rng(0).permutation(sorted((source / "dicom").iterdir()))
    if form == "as is":
        path = source / "dicom"
    elif form in ("nrrd", "mha", "mhd"):
        sitk.WriteImage(
            sitk.DICOMOrient(sitk.ReadImage(source / "ct.nii.gz"), "SRP"),
            path := tmp_path / f"ct.{form}",
            True,
        )
    for number, file in enumerate(files if path == tmp_path else ()):
        if form == "shuffled":
            shutil.copy(file, tmp_path / str(number))
        elif form == "reoriented":
            dataset = pydicom.dcmread(file)
            dataset.set_pixel_data(dataset.pixel_array.T.copy(), "MONOCHROME2", 16)
            dataset.ImageOrientationPatient = [0, 1, 0, 1, 0, 0]
            dataset.save_as(tmp_path / str(number))
        else:
            _compress(file, tmp_path / str(number), form)
    expected, scan = nib.as_closest_canonical(nib.load(source / "ct.nii.gz")), read_scan(path)
    np.testing.assert_array_equal(scan[0], expected.get_fdata())
    np.testing.assert_allclose(scan.affine, expected.affine, atol=1e-3)
    drawn, given = (
        read_mask(source / "rtstruct.dcm", scan, "GTV_Mass_CT"),
        read_mask(source / "mask.nii.gz", scan),
    )
    assert dice(drawn.numpy() > 0, given.numpy() > 0) >= 0.98


def test_reading_and_preparing_agree_with_monai(tmp_path):
    voxels = ndimage.zoom(lung((6, 6, 4)), 16, order=1)
    path = save(
        tmp_path / "ct.nii.gz",
        voxels,
        np.array([[0, -0.8, 0, 5], [0.8, 0, 0, 7], [0, 0, -2, 9], [0, 0, 0, 1]]),
    )
    oriented = transforms.Orientation("RAS", labels=None)(
        transforms.LoadImage(ensure_channel_first=True)(path)
    )
    np.testing.assert_array_equal(read_scan(path), oriented)
    np.testing.assert_allclose(read_scan(path).affine, oriented.affine, atol=1e-5)
    windowed = transforms.ScaleIntensityRange(-1000, 400, 0, 1, clip=True)(oriented)
    expected = transforms.Resize((32, 32, 16), mode="trilinear", anti_aliasing=True)(windowed)[0].numpy()
    error = prepare(load_scan(path), None, ImageSettings(shape=(32, 32, 16))).voxels - expected
    assert np.abs(error[1:-1, 1:-1, 1:-1]).mean() < 0.002  # MONAI blurs zeros into the border


def test_trailing_dimension_and_a_mask_on_another_grid(tmp_path):
    scan = read_scan(save(tmp_path / "ct.nii", lung()[..., None]))
    labels = np.zeros((6, 6, 4), np.uint8)
    labels[1:3, 1:3, 1], labels[4, 4, 2] = 1, 2
    path = save(
        tmp_path / "mask.nii", labels, nib.affines.from_matvec(np.diag([-2.0, 2, 2]), [20.5, 0.5, 0.5])
    )
    expected = np.zeros((1, 24, 20, 12))
    expected[0, 16:20, 2:6, 2:4] = 1
    np.testing.assert_array_equal(read_mask(path, scan, roi="1"), expected)
    assert read_mask(path, scan).sum() == 40


def test_a_structure_set_chooses_among_series(tmp_path):
    write_series(tmp_path, depths=range(0, 60, 4), SeriesDescription="thick")
    thin = write_series(tmp_path, SeriesDescription="thin")
    with pytest.raises(InputError, match=r"2 CT series.*thin \(31 slices\)"):
        read_scan(tmp_path)
    write_structures(tmp_path / "RS", thin)
    assert read_scan(tmp_path).shape[-1] == 31


@pytest.mark.parametrize("kept", [0, 100, 150, 300, 600, -100])
def test_a_truncated_slice_is_never_skipped(tmp_path, kept):
    write_series(tmp_path)
    file = sorted(tmp_path.iterdir())[3]
    file.write_bytes(file.read_bytes()[:kept])
    with pytest.raises(InputError, match="truncated"):
        read_scan(tmp_path)


@pytest.mark.parametrize("suffix", ["nii", "nii.gz", "nrrd", "mha"])
@pytest.mark.parametrize("kept", [0, 50, -6])
def test_truncated_files(tmp_path, suffix, kept):
    sitk.WriteImage(sitk.GetImageFromArray(lung()), path := tmp_path / f"ct.{suffix}")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_scan(path)


@pytest.mark.parametrize(
    ("voxels", "message"),
    [
        (np.where(lung() > 90, np.nan, lung()), "NaN"),
        (lung() + 1024, "1024 too high"),
        (np.pad(lung().clip(-900, 0) * (lung() < -500) + 1024, 4, constant_values=-2000), "1024 too high"),
        (lung() - 1024, "1024 too low"),
        (lung() / 1000, "normalised"),
        (np.stack([lung()] * 2, axis=-1), "not a single 3D volume"),
    ],
)
def test_scans_that_are_not_ct(tmp_path, voxels, message):
    with pytest.raises(InputError, match=message):
        read_scan(save(tmp_path / "ct.nii", voxels))


def test_crops_without_air(tmp_path):
    rng = np.random.default_rng(0)
    enhanced, neck = (
        rng.normal(130, 50, (20, 20, 10)),
        rng.normal(rng.choice([-100, 40, 40, 700], (20, 20, 10)), 15),
    )
    for crop in (enhanced, neck):
        assert read_scan(save(tmp_path / "ct.nii", crop)).shape == (1, 20, 20, 10)
    for offset in (1024, -1024):
        with pytest.raises(InputError, match="1024 too"):
            read_scan(save(tmp_path / "ct.nii", neck + offset))


def test_the_offset_is_found_in_every_public_crop_and_only_then(data):
    files = [*data.glob("*/ct/*.nii.gz"), data / "sarcoma_scan" / "ct.nii.gz"]
    assert len(files) == 432
    for file in files:
        check_hounsfield(voxels := np.asarray(nib.load(file).dataobj))
        with pytest.raises(InputError, match="1024 too high"):
            check_hounsfield(voxels + 1024)


def test_bad_masks(tmp_path):
    write_series(tmp_path / "ct")
    scan, far = read_scan(tmp_path / "ct"), nib.affines.from_matvec(np.eye(3), [500, 0, 0])
    structures = write_structures(tmp_path / "rs.dcm")
    (tmp_path / "cut.dcm").write_bytes(structures.read_bytes()[:-3000])
    cases = [
        (structures, "GTV", 'no structures called "GTV".*"Heart", "GTV-1"'),
        (write_structures(tmp_path / "replan.dcm", frame="1.2.5"), "GTV-1", "another scan"),
        (structures, None, "2 structures"),
        (structures, "Heart", "empty"),
        (tmp_path / "cut.dcm", "GTV-1", "truncated"),
        (write_structures(tmp_path / "far.dcm", shift=300), "GTV-1", "outside its scan"),
        (save(tmp_path / "empty.nii", np.zeros((4, 4, 4), np.uint8)), None, "empty"),
        (save(tmp_path / "far.nii", np.ones((4, 4, 4), np.uint8), far), None, "outside its scan"),
        (save(tmp_path / "scan.nii", lung()), None, "not a label image"),
    ]
    for path, roi, message in cases:
        with pytest.raises(InputError, match=message):
            read_mask(path, scan, roi)


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")
def test_a_trillion_voxels_are_refused_under_a_memory_cap(tmp_path):
    header = nib.Nifti1Header()
    header.set_data_shape([10_000] * 3)
    header["vox_offset"] = 352
    (tmp_path / "ct.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    (tmp_path / "ct.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 10000 10000 10000\nendian: little\nencoding: raw\n\n0"
    )
    (tmp_path / "ct.mha").write_text(
        "NDims = 3\nDimSize = 10000 10000 10000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n0"
    )
    write_series(tmp_path / "ct.dicom", depths=range(250))
    for file in (tmp_path / "ct.dicom").iterdir():
        dataset = pydicom.dcmread(file)
        dataset.Rows = dataset.Columns = 65_000
        dataset.save_as(file)
    script = (
        "import sys, thc_nb\nfor path in sys.argv[1:]:\n try: "
        "thc_nb.read_scan(path)\n except thc_nb.InputError as e: print(e)"
    )
    done = run(
        "python",
        "-c",
        script,
        *tmp_path.iterdir(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 * 10**9,) * 2),
    )
    assert done.stdout.count("the limit is 1,000,000,000") == 4, done.stdout + done.stderr
