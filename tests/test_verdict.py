import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from thc_nb import InputError, compare_alphas
from thc_nb.base.values import PAPER_GRID


def tidy(scores, alphas=PAPER_GRID, **columns):
    """Scores of shape (alpha, repeat, fold) as rows."""
    index = pd.MultiIndex.from_product(
        [alphas, *map(range, scores.shape[1:])], names=["alpha", "repeat", "fold"]
    )
    columns = {name: np.broadcast_to(values, scores.shape).ravel() for name, values in columns.items()}
    return index.to_frame(index=False).assign(score=scores.ravel(), **columns)


def test_the_papers_tables(data):
    printed = pd.read_csv(data.parent / "papers" / "brochet-2022-tables.csv")
    close, by_the_paper, corrected = 0, {}, {}
    for cohort, rows in printed.groupby("cohort"):
        table = compare_alphas(rows.melt("alpha", [f"fold{n}" for n in range(1, 6)], "fold", "score"))
        close += (np.abs(table["p_paper"].to_numpy() - rows["p"].to_numpy()) <= 0.02).sum()
        by_the_paper[cohort], corrected[cohort] = (
            table["alpha"][table[one]].tolist() for one in ("better_paper", "better")
        )
    assert close >= 37
    assert by_the_paper == {"head_neck": [1.5, 1.9], "lung": [1.9, 2.1, 2.3, 2.5, 2.7, 2.9, 3.1, 3.3]}
    assert all(set(corrected[cohort]) < set(by_the_paper[cohort]) for cohort in corrected)
    assert 2.3 in corrected["lung"]


@given(st.integers(0, 10_000))
def test_one_alpha_is_the_paired_t_test(seed):
    scores = np.random.default_rng(seed).normal(0.6, 0.05, (2, 1, 5))
    row = compare_alphas(tidy(scores, [1, 2.3])).iloc[1]
    test = stats.ttest_rel(scores[1, 0], scores[0, 0], alternative="greater")
    assert row["p_adjusted"] == pytest.approx(test.pvalue, abs=1e-6)
    assert row["p_paper"] == pytest.approx(min(test.pvalue, 1 - test.pvalue))
    assert row["gain_low"] == pytest.approx(test.confidence_interval().low, abs=1e-6)
    corrected = test.statistic * np.sqrt((1 / 5) / (1 / 5 + 1 / 4))
    assert row["p_nadeau_bengio"] == pytest.approx(2 * stats.t.sf(abs(corrected), 4))


def test_equally_noisy_arms_give_dunnetts_test():
    # Each arm has the same residuals in another order, so their variances are equal.
    rng = np.random.default_rng(3)
    scores = np.array([rng.permutation(np.linspace(-0.08, 0.08, 40)) for _ in PAPER_GRID])[:, None]
    scores[-1] += 0.028
    scores -= scores.mean(axis=0)
    shannon = PAPER_GRID.index(1)
    # SciPy's test has no fold effect, so the residuals are stretched to give it the same variance.
    means = scores.mean(axis=2)
    arms = means + (scores[:, 0] - means) * np.sqrt(21 / 20)
    expected = stats.dunnett(
        *np.delete(arms, shannon, 0), control=arms[shannon], alternative="greater", rng=0
    )
    assert compare_alphas(tidy(scores))["p_adjusted"].iloc[-1] == pytest.approx(
        expected.pvalue[-1], abs=0.005
    )


@pytest.mark.parametrize(
    ("repeats", "sd", "collapsed"),
    [(1, [1] * 21, 0), (3, [1] * 21, 0), (1, [1] * 11 + [0] * 10, 10), (1, [1] * 16 + [3] * 5, 0)],
    ids=["one repeat", "three repeats", "ten collapsed", "five noisy"],
)
def test_false_winners_are_rare(repeats, sd, collapsed):
    rng, sweeps, fell = np.random.default_rng(0), 250, (np.arange(21) >= 21 - collapsed)[:, None, None]
    winners = 0
    for _ in range(sweeps):
        noise = rng.normal(size=(21, repeats, 5)) + rng.normal(
            size=(21, 1, 5)
        )  # the second part survives repeats
        winners += compare_alphas(tidy(0.65 + 0.03 * noise * np.array(sd)[:, None, None], collapsed=fell))[
            "better"
        ].any()
    assert stats.binomtest(winners, sweeps, 0.05, alternative="greater").pvalue > 0.01


def test_repeats_earn_nothing_when_they_repeat_the_same_scores():
    once = np.random.default_rng(0).normal(0.6, 0.05, (2, 1, 40))
    one, three = (compare_alphas(tidy(scores, [1, 2])).iloc[1] for scores in (once, once.repeat(3, axis=1)))
    assert three["gain_high"] - three["gain"] == pytest.approx(one["gain_high"] - one["gain"], rel=0.03)


def test_doing_what_the_majority_does_is_never_better():
    scores = np.random.default_rng(0).normal(0.55, 0.01, (3, 1, 5)) + np.array([0, 0.2, 0.35])[:, None, None]
    fell = np.array([False, True, False])[:, None, None]
    assert compare_alphas(tidy(scores, [1, 2, 3]))["better"].tolist() == [False, True, True]
    assert compare_alphas(tidy(scores, [1, 2, 3], collapsed=fell))["better"].tolist() == [False, False, True]
    table = compare_alphas(tidy(scores, [1, 2, 3], majority=0.75))
    assert table["better"].tolist() == [False, False, True]
    assert table["better_paper"].tolist() == [False, True, True]


def test_identical_arms_and_shannon_alone():
    table = compare_alphas(tidy(np.full((21, 2, 5), 0.7)))
    assert not table[["better", "better_paper"]].any(axis=None)
    assert table["p_adjusted"].min() > 0.5
    assert compare_alphas(tidy(np.full((1, 1, 5), 0.7), [1]))["mean"].tolist() == [pytest.approx(0.7)]


@given(st.integers(0, 10_000))
def test_row_order_and_fold_effects_change_no_verdict(seed):
    rng = np.random.default_rng(seed)
    scores = rng.normal(0.6, 0.05, (21, 2, 5))
    table = compare_alphas(tidy(scores))
    shifted = compare_alphas(tidy(scores + rng.normal(size=(2, 5))).sample(frac=1, random_state=seed))
    pd.testing.assert_frame_equal(table.drop(columns=["mean", "sd"]), shifted.drop(columns=["mean", "sd"]))
    assert table["better"].equals(table["gain_low"] > 0)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows[rows["alpha"] != 1], "no rows for α = 1"),
        (lambda rows: rows.iloc[1:], "Every α needs every fold"),
        (lambda rows: rows.assign(score=rows["score"].mask(rows.index == 3)), "missing"),
        (lambda rows: pd.concat([rows, rows[:1]]), "two scores"),
        (lambda rows: rows.drop(columns="fold"), "lack"),
    ],
)
def test_bad_scores(spoil, message):
    with pytest.raises(InputError, match=message):
        compare_alphas(spoil(tidy(np.full((21, 1, 5), 0.7))))
