import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from monai.losses.focal_loss import sigmoid_focal_loss, softmax_focal_loss
from scipy import stats

from thc_nb import THCLoss, thc_entropy, thc_loss
from thc_nb.losses import focal, tsallis_score

mpmath.mp.dps = 80
ALPHAS = [0.05, 0.1, 0.5, 0.9, 1 - 1e-6, 1, 1 + 1e-6, 1.1, 1.5, 2, 2.3, 3.9, 5]
LOGITS = [-80, -40, -17, -5, -0.3, 0, 1e-3, 2, 17, 40, 80]


def as_printed(q, p, alpha):
    """Eq. 6, or eq. 2 at α = 1, in 80 digits. Eq. 9 is the case of two classes."""
    alpha = mpmath.mpf(alpha)
    if alpha == 1:
        return float(-sum(pi * mpmath.log(qi) for qi, pi in zip(q, p, strict=True)))
    return float((1 - sum(qi ** (alpha - 1) * pi for qi, pi in zip(q, p, strict=True))) / (alpha - 1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("alpha", ALPHAS)
@pytest.mark.parametrize("target", [0, 0.25, 1])
def test_binary_matches_equation_9(alpha, target, dtype):
    logits = torch.tensor(LOGITS, dtype=dtype, requires_grad=True)
    loss = thc_loss(logits, torch.full_like(logits, target), alpha, "none")
    q = [1 / (1 + mpmath.exp(-logit)) for logit in logits.tolist()]
    np.testing.assert_allclose(
        loss.detach(),
        [as_printed([one, 1 - one], [target, 1 - target], alpha) for one in q],
        rtol=1e-5,
        atol=1e-30,
    )
    assert torch.autograd.grad(loss.sum(), logits)[0].isfinite().all()


@given(
    st.lists(st.floats(-80, 80, width=32), min_size=2, max_size=5),
    st.one_of(st.sampled_from(ALPHAS), st.floats(0.05, 5)),
)
def test_categorical_matches_equation_6(values, alpha):
    logits = torch.tensor([values], dtype=torch.float64, requires_grad=True)
    powers = [mpmath.exp(value) for value in values]
    expected = as_printed([power / sum(powers) for power in powers], [1] + [0] * (len(values) - 1), alpha)
    loss = thc_loss(logits, torch.tensor([0]), alpha)
    assert loss.item() == pytest.approx(expected, rel=1e-5)
    assert torch.autograd.grad(loss, logits)[0].isfinite().all()


@pytest.mark.parametrize("alpha", ALPHAS)
def test_categorical_stays_finite_in_single_precision(alpha):
    logits = torch.tensor([[-80.0, 80, 0], [80, -80, 0], [0.5, -1, 2]], requires_grad=True)
    loss = thc_loss(logits, torch.tensor([0, 0, 0]), alpha, "none")
    assert loss.isfinite().all()
    assert torch.autograd.grad(loss.sum(), logits)[0].isfinite().all()
    assert loss[2].item() == pytest.approx(
        thc_loss(logits.double()[2:], torch.tensor([0]), alpha).item(), rel=1e-5
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_shannon_is_torchs_cross_entropy(reduction):
    logits = torch.randn(50, 4, generator=torch.Generator().manual_seed(0)) * 5
    classes, binary = torch.arange(50) % 4, (torch.arange(200) % 2).view(50, 4).float()
    loss = THCLoss(1, reduction)
    torch.testing.assert_close(loss(logits, classes), F.cross_entropy(logits, classes, reduction=reduction))
    torch.testing.assert_close(
        loss(logits, binary), F.binary_cross_entropy_with_logits(logits, binary, reduction=reduction)
    )


@pytest.mark.parametrize("alpha", [0.3, 1, 2.3])
def test_gradient_and_two_class_forms_agree(alpha):
    logits, target = torch.linspace(-4, 4, 9, dtype=torch.float64, requires_grad=True), torch.arange(9) % 2
    assert torch.autograd.gradcheck(lambda z: thc_loss(z, target, alpha), logits)
    two = torch.stack([torch.zeros_like(logits), logits], dim=1)
    torch.testing.assert_close(thc_loss(two, target, alpha), thc_loss(logits, target, alpha))


def test_half_precision_is_computed_in_single():
    assert thc_loss(torch.tensor([-30.0]).half(), torch.ones(1), 0.5).item() == pytest.approx(
        2 * np.expm1(15), rel=1e-5
    )


@given(st.lists(st.integers(0, 20), min_size=2, max_size=6).filter(sum), st.sampled_from([0.05, 0.5, 2, 5]))
def test_entropy_matches_equations_1_and_5(counts, alpha):
    p = np.array(counts) / sum(counts)
    assert thc_entropy(p, 1).item() == pytest.approx(stats.entropy(p))
    assert thc_entropy(p, alpha).item() == pytest.approx((1 - (p**alpha).sum()) / (alpha - 1))


@pytest.mark.parametrize("alpha", [0, -1, float("nan"), float("inf"), "2,3", True, None])
def test_bad_alpha(alpha):
    for call in (
        THCLoss,
        lambda a: thc_loss(torch.zeros(1), torch.zeros(1), a),
        lambda a: thc_entropy([1], a),
    ):
        with pytest.raises(ValueError, match="finite number above 0"):
            call(alpha)


@pytest.mark.parametrize(
    ("logits", "target", "message"),
    [
        (torch.zeros(4, 1), torch.zeros(4, dtype=torch.long), "shape"),
        (torch.zeros(4), torch.full((4,), 2.0), "between 0 and 1"),
        (torch.zeros(4, 3), torch.zeros(4), "class indices"),
    ],
)
def test_bad_target(logits, target, message):
    with pytest.raises(ValueError, match=message):
        thc_loss(logits, target, 1.5)


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize("shape", [(50, 2), (50, 4), (5, 3, 4, 4)])
def test_one_hot_and_soft_targets_are_torchs_cross_entropy(shape, reduction):
    logits, other = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    classes = other.argmax(1)
    one_hot = F.one_hot(classes, shape[1]).movedim(-1, 1).float()
    for target in (one_hot, other.softmax(1)):
        expected = F.cross_entropy(logits, target, reduction=reduction)
        torch.testing.assert_close(THCLoss(1, reduction)(logits, target), expected)
    torch.testing.assert_close(thc_loss(logits, one_hot, 2.3), thc_loss(logits, classes, 2.3))


def test_a_module_never_changes_its_loss_between_batches():
    logits, one_hot, several = torch.tensor([[1.0, -2.0]]), torch.tensor([[1.0, 0]]), torch.ones(1, 2)
    binary, loss = F.binary_cross_entropy_with_logits(logits, one_hot), THCLoss(1)
    loss(logits, several)
    torch.testing.assert_close(loss(logits, one_hot), binary)
    torch.testing.assert_close(THCLoss(1, categorical=False)(logits, one_hot), binary)
    (loss := THCLoss(1))(logits, one_hot)
    with pytest.raises(ValueError, match="categorical=False"):
        loss(logits, several)


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("shape", [(50, 3), (2, 3, 4, 4, 4)])
def test_class_weights_and_label_maps_are_torchs(shape, reduction):
    logits, other = torch.randn(2, *shape, generator=torch.Generator().manual_seed(0))
    weight, classes = torch.tensor([0.2, 1.0, 3.0]), other.argmax(1)
    for target, plain in [(classes, classes), (classes[:, None].float(), classes), (other.softmax(1),) * 2]:
        expected = F.cross_entropy(logits, plain, weight, reduction=reduction)
        torch.testing.assert_close(THCLoss(1, reduction, weight=weight)(logits, target), expected)
    first, mask = logits[:, :1], (other[:, :1] > 0).float()
    expected = F.binary_cross_entropy_with_logits(first, mask, pos_weight=weight[2:], reduction=reduction)
    torch.testing.assert_close(THCLoss(1, reduction, pos_weight=3)(first, mask), expected)
    torch.testing.assert_close(THCLoss(1, reduction, weight=[2, 6])(first, mask), 2 * expected)
    with pytest.raises(ValueError, match="each of the 3 classes"):
        THCLoss(1, weight=[1, 2])(logits, classes)


def test_the_focal_loss_is_monais():
    logits, other = torch.randn(2, 40, 3, generator=torch.Generator().manual_seed(0))
    event, classes = (other[:, 0] > 0).float(), other.argmax(1)
    torch.testing.assert_close(focal(logits[:, 0], event, 1), sigmoid_focal_loss(logits[:, 0], event))
    torch.testing.assert_close(
        focal(logits, classes, 1), softmax_focal_loss(logits, F.one_hot(classes)).sum(1)
    )


@given(st.floats(0.1, 3.9), st.lists(st.floats(0.05, 1), min_size=2, max_size=4))
def test_the_tsallis_score_is_least_at_the_true_risks_where_it_is_the_entropy(alpha, odds):
    risks = torch.tensor(odds, dtype=torch.float64) / sum(odds)
    logits, classes = risks.log().requires_grad_(), torch.arange(len(odds))

    def expected(logits):
        return risks @ tsallis_score(logits.expand(len(odds), -1), classes, alpha)

    assert expected(logits).item() == pytest.approx(thc_entropy(risks, alpha).item(), abs=1e-8)
    assert torch.autograd.grad(expected(logits), logits)[0].abs().max() < 1e-8
    assert expected(logits + 0.5 * classes) > expected(logits)


def test_the_tsallis_score_is_shannons_at_1_and_briers_at_2():
    logits, event = torch.linspace(-30, 30, 21), (torch.arange(21) % 2).float()
    shannon = F.binary_cross_entropy_with_logits(logits, event, reduction="none")
    torch.testing.assert_close(tsallis_score(logits, event, 1), shannon)
    torch.testing.assert_close(tsallis_score(logits, event, 2), 2 * (logits.sigmoid() - event) ** 2)
