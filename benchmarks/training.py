"""Training throughput of `thc-nb sweep` against plain MONAI, alternating in one run.

The product is timed as a whole command: start-up, checks, baselines, validation, storing and figures.
The peer is timed over its epochs alone, after one to warm up, with the volumes already in memory.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from monai.networks.nets import UNet
from shared import phantom_study, timed_command
from torch import Tensor, nn

from thc_nb import load_results
from thc_nb.base.presets import ON_SCANS
from thc_nb.cross_validation import splits
from thc_nb.dataset import Encoder, validation_rows
from thc_nb.runs.store import Experiment


class Peer(nn.Module):
    "MONAI's U-Net with a dense head on its bottleneck."

    def __init__(self, widths: tuple[int, ...], inputs: int) -> None:
        super().__init__()
        self.unet = UNet(3, 1, 1, channels=widths, strides=(2, 2, 2))
        self.head = nn.Sequential(nn.Linear(widths[-1] + inputs, 32), nn.ReLU(), nn.Linear(32, 1))
        self.kept: list[Tensor] = []
        bottleneck = self.unet.get_submodule("model.1.submodule.1.submodule.1.submodule")
        bottleneck.register_forward_hook(lambda _, __, output: self.kept.append(output))

    def forward(self, scans: Tensor, clinical: Tensor) -> tuple[Tensor, Tensor]:
        rebuilt = self.unet(scans)
        return self.head(torch.cat([self.kept.pop().mean((2, 3, 4)), clinical], 1))[:, 0], rebuilt


def peer_rate(experiment: Experiment, epochs: int) -> float:
    "Patients learned per second, on the first fold's split."
    device, dataset = "cuda" if torch.cuda.is_available() else "cpu", experiment.dataset
    split = next(splits(dataset, experiment.training))
    held = validation_rows(
        dataset[split.train].patients, ON_SCANS.validation, np.random.default_rng(split.seed)
    )
    learning, validation = split.train[~held], split.train[held]
    arrays = (
        np.stack([np.load(file)[None] for file in dataset.scan_files()]),
        Encoder.learn(dataset[learning]).encode(dataset),
        dataset.label,
    )
    scans, clinical, label = (torch.tensor(array, dtype=torch.float32, device=device) for array in arrays)
    peer = Peer(experiment.network.widths, clinical.shape[1]).to(device)
    optimiser, ends = torch.optim.Adam(peer.parameters()), []
    for _ in range(epochs + 1):
        for rows in torch.tensor(learning)[torch.randperm(len(learning))].split(8):
            logits, rebuilt = peer(batch := scans[rows], clinical[rows])
            optimiser.zero_grad()
            (F.binary_cross_entropy_with_logits(logits, label[rows]) + F.mse_loss(rebuilt, batch)).backward()
            optimiser.step()
        with torch.no_grad():
            for rows in torch.tensor(validation).split(8):
                peer(scans[rows], clinical[rows])[0].cpu()
        ends.append(time.perf_counter())
    return len(learning) * epochs / (ends[-1] - ends[0])


def product_rate(study: Path, out: Path) -> tuple[float, Experiment]:
    "Patients learned per second, over two α and five folds."
    timed_command("check", study, "--out", out)  # fills the cache, as the peer has its volumes ready
    seconds = timed_command("sweep", study, "--alpha", 1.5, "--out", out)
    analysis = load_results(out)["recurrence"]
    learned, patients = 0, len(analysis.experiment.dataset.patients)
    for alpha in analysis.alphas:
        for record in analysis.fits[analysis.model(alpha)].values():
            held = len(record.arrays["test.row"]) + len(record.arrays["validation.row"])
            learned += (patients - held) * len(record.arrays["history"])
    return learned / seconds, analysis.experiment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=3, default=[128, 128, 64])
    parser.add_argument("--widths", type=int, nargs=4, default=[8, 16, 32, 64])
    parser.add_argument("--epochs", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--float32", action="store_true", help="as on a processor without bfloat16")
    options = parser.parse_args()
    settings = (
        f"images.shape = {options.shape}\nnetwork.widths = {options.widths}\ntraining.epochs = "
        f"{options.epochs}\ntraining.batch_size = 8\n"
    )
    with tempfile.TemporaryDirectory() as name:
        study = phantom_study(
            Path(name), 100, settings + "training.mixed_precision = false" * options.float32
        )
        for number in range(options.rounds):
            product, experiment = product_rate(study, Path(name) / f"runs{number}")
            peer = peer_rate(experiment, epochs=2)
            print(
                f"{vars(options)}: thc-nb {product:.1f}, MONAI {peer:.1f} patients/s: {product / peer:.1f}×",
                flush=True,
            )


if __name__ == "__main__":
    main()
