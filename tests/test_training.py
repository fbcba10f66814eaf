from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from studies import scan_study

from thc_nb import Network, load_study, thc_loss
from thc_nb.commands.planning import plan_study
from thc_nb.cross_validation import fit_and_predict, load_model, splits
from thc_nb.models import hardware
from thc_nb.models.hardware import HARDWARE, Hardware, Replay, fast_dtype, state_of
from thc_nb.training import Learner
from thc_nb.unet import Backbone, Head, Multitask, from_blocks, to_blocks

gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def learner_and_batch(device="cpu", seeing=False):
    backbone = Backbone((8, 16, 32, 64), soft_tissue=seeing, mask=seeing, regions=seeing)
    generator = torch.Generator().manual_seed(0)
    network = Multitask(backbone, Head(len(backbone.blocks), 1), generator)
    network.head.out.data.fill_(0.1)
    scans = torch.rand(4, 1 + seeing, 16, 16, 8, generator=generator)
    clinical, targets = torch.randn(4, 1, generator=generator), torch.eye(2)[[0, 1, 1, 0], None]
    batch = [one.to(device) for one in (clinical, targets, torch.ones(4, 32), to_blocks(scans))]
    network, arm = network.to(device, memory_format=torch.channels_last_3d), Network(0.5, learning_rate=1e-3)
    return Learner(network, arm, arm.recipe(unet=True)), batch


def textbook(unet, scans):
    """The U-Net of the docs' table, written plainly: full-size input and output, real concatenations."""
    if unet.soft_tissue:
        soft = ((scans[:, :1] * 1400 - 1000 + 160) / 400).clamp(0, 1)
        scans = torch.cat([scans[:, :1], soft, scans[:, 1:]], 1)
    kernel = unet.down[0].weight.reshape(-1, scans.shape[1], 2, 2, 2)
    first = F.conv3d(scans, kernel, unet.down[0].bias, stride=2).relu()
    second = unet.down[1](first).relu()
    third = unet.down[2](second).relu()
    bottleneck = unet.down[3](third).relu()
    rising = unet.up2(torch.cat([unet.up3(torch.cat([bottleneck, third], 1)).relu(), second], 1)).relu()
    kernel = unet.up1.weight.flatten(1).T.reshape(-1, 1, 2, 2, 2)
    bias = unet.up1.bias.view(2, 2, 2).repeat(*first.shape[2:])
    features = [bottleneck.mean((2, 3, 4)), bottleneck.amax((2, 3, 4))]
    if unet.regions:
        mm = scans[:, -1] * 24 - 12
        near, tumour, core = (((mm - edge + 2) / 4).clamp(0, 1) for edge in (-4, 0, 4))
        regions = torch.stack([tumour, core, tumour - core, near - tumour], 1)
        size, means = regions.sum((2, 3, 4)) + 0.1, []
        for level in [*scans.split(1, dim=1), first, second, third]:
            voxels = F.interpolate(level, scans.shape[2:])
            whole, *parts = (torch.einsum("nrxyz,ncxyz->nrc", regions, voxels) / size[..., None]).unbind(1)
            means += [whole, parts[0], parts[1] - whole, parts[2]]
        features = [size.log1p(), *means, *features]
    return torch.cat(features, 1), F.conv_transpose3d(torch.cat([rising, first], 1), kernel, stride=2) + bias


@pytest.mark.parametrize("seeing", [False, True])
def test_the_fast_step_has_the_gradient_of_the_plain_network(seeing):
    learner, (clinical, label, keep, blocks) = learner_and_batch(seeing=seeing)
    scans, network = from_blocks(blocks), learner.live
    features, rebuilt = textbook(network.backbone, scans)
    loss = thc_loss(network.head(features, clinical), label[:, 0, 1], 0.5) + F.mse_loss(rebuilt, scans[:, :1])
    loss.backward()
    torch.nn.utils.clip_grad_norm_(learner.weights, 1)
    expected = [weights.grad.clone() for weights in learner.weights]
    learner.step(clinical, label, keep, *blocks.split(2))
    torch.testing.assert_close([weights.grad for weights in learner.weights], expected, atol=1e-4, rtol=1e-3)
    assert learner.losses.sum().item() == pytest.approx(loss.item(), rel=1e-4)


@pytest.mark.parametrize(
    "shape", [(8, 8, 8), (16, 16, 8), (24, 16, 16), (32, 16, 8), (32, 32, 16), (40, 32, 24), (64, 64, 32)]
)
def test_mixed_precision_has_the_gradient_of_single_precision(shape):
    blocks, gradients = to_blocks(torch.rand(2, 2, *shape, generator=torch.Generator().manual_seed(0))), []
    for dtype in (torch.float32, fast_dtype(torch.device("cpu"), shape)):
        learner, (clinical, label, keep, _) = learner_and_batch(seeing=True)
        learner.live.head.out.data.zero_()  # the reconstruction alone reaches every convolution
        learner.step(clinical[:2], label[:2], keep[:2], blocks.to(dtype))
        gradients.append([weights.grad for weights in learner.live.backbone.parameters()])
    assert max((one - other).norm() / one.norm() for one, other in zip(*gradients, strict=True)) < 0.25


def test_a_step_reads_nothing_back_from_its_device():
    # Meta tensors have no values, so any synchronisation, or a stray tensor on the processor, raises.
    learner, batch = learner_and_batch("meta", seeing=True)
    learner.optimiser.param_groups[0]["lr"] = 1e-3  # torch has no meta kernel for a rate in a tensor
    state_of(learner)  # as before a graph is recorded
    learner.step(*batch)
    assert all(weights.grad.is_meta for weights in learner.weights)


@pytest.fixture(scope="module")
def setting(tmp_path_factory, phantoms):
    folder = tmp_path_factory.mktemp("study")
    study = load_study(scan_study(folder, phantoms, training={"epochs": 8, "patience": 2}))
    experiment = plan_study(study, folder / "runs").experiments["relapse"]
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield (
        Network(2.3, **study.arm_keys()),
        next(splits(experiment.dataset, study.training)),
        experiment.dataset,
    )
    torch.set_num_threads(threads)


def fit_on(setting, **means):
    with HARDWARE.set(Hardware(**means)):
        return fit_and_predict(*setting)


def assert_same(one, other):
    np.testing.assert_equal(one.arrays, other.arrays)
    assert one.note["calibration"] == other.note["calibration"]


def test_a_stored_network_is_standardised_on_its_learning_patients_and_within_a_limit(setting):
    arm, split, dataset = setting
    record = fit_on(setting)
    member = load_model(record, dataset.endpoint)
    learning = dataset[np.setdiff1d(split.train, record.arrays["validation.row"])]
    features, stored = member.features(learning), record.part("weights")
    for name, expected in [("mean", features.mean(axis=0)), ("var", features.var(axis=0))]:
        np.testing.assert_allclose(stored[f"head.standardise.running_{name}"], expected, rtol=1e-3, atol=1e-6)
    far, farther = (member.outputs(learning, features + by)[0] for by in (1e3, 1e6))
    np.testing.assert_array_equal(far, farther)
    fewer = fit_and_predict(arm, replace(split, test=split.test[:2]), dataset)
    np.testing.assert_equal(fewer.part("weights"), stored)


def test_the_number_of_cores_changes_no_bit(setting, monkeypatch):
    monkeypatch.setattr(hardware, "piece_size", lambda *_: 2)
    with ThreadPoolExecutor(3, initializer=torch.set_num_threads, initargs=(1,)) as threads:
        assert_same(fit_on(setting), fit_on(setting, each=threads.map))


def test_a_fit_resumes_from_any_step_bit_for_bit(setting, tmp_path, monkeypatch):
    whole, steps, resumed = fit_on(setting), [], None
    monkeypatch.setattr(hardware, "SAVE_EVERY", 0)

    def die(epoch, share):
        steps.append(epoch)
        raise KeyboardInterrupt

    while resumed is None:
        try:
            resumed = fit_on(setting, checkpoint=tmp_path / "checkpoint", report=die)
        except KeyboardInterrupt:
            assert len(steps) < 100
    assert len(steps) == 2 * len(whole.arrays["history"])  # each step was made once
    assert_same(whole, resumed)


@gpu
def test_replaying_a_graph_equals_stepping():
    (eager, batch), (replayed, _) = (learner_and_batch("cuda", seeing=True) for _ in range(2))
    step = Replay(replayed)
    for shift in range(4):
        inputs = [one.roll(shift, 0) for one in batch]
        for learner in (eager, replayed):
            learner.rate.fill_(1e-3 * shift)
        eager.step(*inputs)
        step(*inputs)
    torch.testing.assert_close(state_of(replayed), state_of(eager), atol=5e-3, rtol=1e-2)


@gpu
@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"loss": "focal", "class_weights": "balanced", "reconstruction_weight": 0},
        {
            "loss": lambda logits, target: (logits.sigmoid() - target) ** 2 * len(target.tolist()) / 8
        },  # reads back
        {"encoder": lambda channels: torch.nn.Conv3d(channels, 4, 3)},
    ],
)
def test_a_fit_on_the_gpu_is_close_to_one_on_the_processor(setting, keys):
    setting = Network(epochs=8, **keys), *setting[1:]
    on_cpu, on_gpu = (fit_on(setting, device=torch.device(kind)) for kind in ("cpu", "cuda"))
    assert not on_gpu.note["diverged"]
    np.testing.assert_allclose(on_gpu.arrays["history"][:3], on_cpu.arrays["history"][:3], atol=0.05)
