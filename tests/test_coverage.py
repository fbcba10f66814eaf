"""The quick form of the simulation in `interval_coverage.py`."""

from interval_coverage import simulate
from scipy import stats


def test_every_kind_of_interval_covers_its_truth():
    found = simulate(cohorts=40)
    assert found["kind"].nunique() == 18
    assert found.groupby("kind")["covers"].mean().min() >= 0.93
    # One cell has too few cohorts to show 93%, and enough to show a gross failure.
    cells = found.groupby(["kind", "patients", "censored", "design"])["covers"].agg(["sum", "size"])
    assert stats.binom.cdf(cells["sum"], cells["size"], 0.93).min() > 0.001
    auc = found.query("kind == 'auc' and patients == 400")
    assert (auc["high"] - auc["low"]).mean() < 0.16  # an interval from 0 to 1 would cover too
