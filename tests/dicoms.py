"""Synthetic DICOM series and structure sets of a ball whose place is known."""

import numpy as np
import pydicom
from pydicom.uid import CTImageStorage, ExplicitVRLittleEndian, RTStructureSetStorage, generate_uid

CENTRE, RADIUS = np.array([6.0, -4.0, 30.0]), 12.0  # LPS mm
CENTRE_RAS = CENTRE * [-1, -1, 1]


def _dataset(kind, modality, **fields):
    dataset = pydicom.Dataset()
    dataset.file_meta = pydicom.dataset.FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
    dataset.update({"SOPClassUID": kind, "SOPInstanceUID": generate_uid(), "Modality": modality} | fields)
    return dataset


def _item(**fields):
    item = pydicom.Dataset()
    item.update(fields)
    return item


def write_series(
    folder, depths=range(0, 62, 2), across=(1, 0, 0), down=(0, 1, 0), advance=(0, 0, 1), **fields
):
    """A ball of 50 HU in lung. Slices differ in slope and intercept, and have padding and random names."""
    folder.mkdir(parents=True, exist_ok=True)
    across, down, advance = (np.array(one, float) for one in (across, down, advance))
    series, names = generate_uid(), np.random.default_rng(0).permutation(len(depths))
    rows, columns = np.indices((40, 56))[..., None]
    for index, depth in enumerate(depths):
        corner = CENTRE - 33 * across - 25 * down + (depth - 30) * advance
        points = corner + columns * 1.0 * across + rows * 1.5 * down
        values = np.where(np.linalg.norm(points - CENTRE, axis=-1) <= RADIUS, 50, -800)
        slope, intercept = (1, -1024) if index % 2 else (0.5, -1000)
        stored = ((values - intercept) / slope).astype(np.int16)
        stored[0, 0] = 9000
        dataset = _dataset(
            CTImageStorage,
            "CT",
            SeriesInstanceUID=series,
            FrameOfReferenceUID="1.2.4",
            InstanceNumber=int(names[index]),
            **fields,
        )
        dataset.set_pixel_data(stored, "MONOCHROME2", 16)
        dataset.add_new("PixelPaddingValue", "SS", 9000)
        dataset.update({"RescaleSlope": slope, "RescaleIntercept": intercept, "PixelSpacing": [1.5, 1.0]})
        dataset.ImagePositionPatient = corner.round(4).tolist()
        dataset.ImageOrientationPatient = np.r_[across, down].round(6).tolist()
        dataset.save_as(folder / f"{series[-6:]}_{names[index]}", enforce_file_format=True)
    return series


def write_structures(path, series="1.2.3", depths=range(0, 62, 2), shift=0.0, frame="1.2.4"):
    angles, contours = np.linspace(0, 2 * np.pi, 60, endpoint=False), []
    for depth in depths:
        if (squared := RADIUS**2 - (depth - CENTRE[2]) ** 2) > 0:
            ring = np.c_[np.cos(angles), np.sin(angles)] * np.sqrt(squared) + CENTRE[:2] + shift
            points = np.c_[ring, np.full(60, depth)].round(3).ravel().tolist()
            contours.append(_item(ContourGeometricType="CLOSED_PLANAR", ContourData=points))
    study = _item(RTReferencedSeriesSequence=[_item(SeriesInstanceUID=series)])
    _dataset(
        RTStructureSetStorage,
        "RTSTRUCT",
        StructureSetROISequence=[
            _item(ROINumber=1, ROIName="Heart"),
            _item(ROINumber=7, ROIName="GTV-1", ReferencedFrameOfReferenceUID=frame),
        ],
        ROIContourSequence=[
            _item(ReferencedROINumber=1),
            _item(ReferencedROINumber=7, ContourSequence=contours),
        ],
        ReferencedFrameOfReferenceSequence=[_item(RTReferencedStudySequence=[study])],
    ).save_as(path, enforce_file_format=True)
    return path
