"""Preparing full-size synthetic scans, against MONAI's pipeline run on one scan after another."""

import tempfile
import time
from pathlib import Path

import nibabel as nib
import numpy as np
from monai import transforms
from scipy import ndimage
from shared import changed

from thc_nb import load_study
from thc_nb.base.errors import Problems
from thc_nb.commands.phantoms import write_phantoms
from thc_nb.io.cohort import read_cohort

PATIENTS, SHAPE = 16, (512, 512, 99)


def enlarge(folder: Path) -> None:
    "Bring each phantom to a scanner's size, with a scanner's noise, in LPS."
    rng = np.random.default_rng(0)
    for file in folder.glob("*/*.nii.gz"):
        small = np.asarray(nib.load(file).dataobj)
        voxels = ndimage.zoom(small, np.divide(SHAPE, small.shape), order=0)
        if file.parent.name == "ct":
            voxels += rng.integers(-20, 20, SHAPE, dtype=np.int16)
        nib.save(nib.Nifti1Image(voxels, np.diag([-0.98, -0.98, 3, 1])), file)


def main() -> None:
    peer = transforms.Compose(
        [
            transforms.LoadImage(ensure_channel_first=True),
            transforms.Orientation("RAS", labels=None),
            transforms.ScaleIntensityRange(-1000, 400, 0, 1, clip=True),
            transforms.Resize((128, 128, 64)),
        ]
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        masked = changed(
            load_study(write_phantoms(folder, patients=PATIENTS)), images={"shape": (128, 128, 64)}
        )
        enlarge(folder)
        time.sleep(2)  # files younger than this are always hashed
        for number in range(2):
            start = time.perf_counter()
            for file in folder.glob("ct/*"):
                peer(file)
            reference = (time.perf_counter() - start) / PATIENTS
            print(f"MONAI, whole scans: {reference:.3f} s a scan")
            whole = changed(masked, cohort={"masks": None})
            for title, study, out in [
                ("whole scans", whole, "a"),
                ("with masks", masked, "b"),
                ("already cached", whole, "a"),
            ]:
                start, problems = time.perf_counter(), Problems()
                read_cohort(study, folder / f"{out}{number}", problems)
                problems.stop_on_errors()
                seconds = (time.perf_counter() - start) / PATIENTS
                print(f"thc_nb, {title}: {seconds:.3f} s a scan, {reference / seconds:.1f}×", flush=True)


if __name__ == "__main__":
    main()
