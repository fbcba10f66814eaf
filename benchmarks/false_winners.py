"""How often each rule names a winner in simulated sweeps of 21 arms, 435 patients and five folds.

A patient is called rightly when a latent difficulty falls below the fit's skill. Of the difficulty's
variance, 60% is the patient's own, 15% belongs to patient and arm and so survives repeats, and 25% is
new in each fit. Accuracy is 65%, and varies between fits with an SD of 4.5 points. That makes the
α × fold residual SD about 6 points, as in the paper's head–neck table.
"""

import argparse
from dataclasses import dataclass

import loky
import numpy as np
import pandas as pd
from scipy import special

from thc_nb import compare_alphas
from thc_nb.base.values import PAPER_GRID, SHANNON

ALPHAS, PATIENTS, FOLDS = np.array(PAPER_GRID), 435, 5


@dataclass(frozen=True)
class Scenario:
    repeats: int = 1
    collapsed: int = 0  # the highest α, which call everyone a non-event
    noisy: tuple[float, ...] = ()  # α whose fits vary three times as much
    correlation: float = 0.0  # of the noise of neighbouring α
    gain: float = 0.0  # at α = 1.5


SCENARIOS = {
    "one repeat": Scenario(),
    "three repeats": Scenario(repeats=3),
    "ten arms collapsed": Scenario(collapsed=10),
    "five arms three times as noisy": Scenario(noisy=PAPER_GRID[-5:]),
    "Shannon three times as noisy": Scenario(noisy=(SHANNON,)),
    "neighbours correlated 0.9": Scenario(correlation=0.9),
    "gain of ten points": Scenario(gain=0.1),
    "gain of ten points, three repeats": Scenario(gain=0.1, repeats=3),
    "gain of ten points, ten collapsed": Scenario(gain=0.1, collapsed=10),
}


def simulate(scenario: Scenario, rng: np.random.Generator) -> tuple[pd.DataFrame, dict[float, float]]:
    "The fold scores, and the standard error that the patients alone give each α's gain."
    arms = np.arange(len(ALPHAS))
    mixing = np.linalg.cholesky(scenario.correlation ** np.abs(arms[:, None] - arms))

    def noise(columns: int) -> np.ndarray:
        return mixing @ rng.normal(size=(len(arms), columns))

    lasting = np.sqrt(0.6) * rng.normal(size=PATIENTS) + np.sqrt(0.15) * noise(PATIENTS)
    spread, mean = (
        np.where(np.isin(ALPHAS, scenario.noisy), 0.135, 0.045),
        0.65 + scenario.gain * (ALPHAS == 1.5),
    )
    collapsed, majority, tables = arms >= len(arms) - scenario.collapsed, 0.6, []
    gains = np.zeros((len(arms), PATIENTS))
    for repeat in range(scenario.repeats):
        latent, order = lasting + 0.5 * noise(PATIENTS), rng.permutation(PATIENTS)
        difficulty = latent[:, order].reshape(len(arms), FOLDS, -1)
        skill = special.ndtri(np.clip(mean[:, None] + spread[:, None] * noise(FOLDS), 0.01, 0.99))
        right = difficulty < skill[..., None]
        score = np.where(collapsed[:, None], majority, right.mean(axis=2))
        gain = 1.0 * right - right[ALPHAS == SHANNON]
        gains[:, order] += (gain - gain.mean(axis=(1, 2), keepdims=True)).reshape(len(arms), -1)
        columns = {
            "alpha": ALPHAS.repeat(FOLDS),
            "fold": np.tile(range(FOLDS), len(arms)),
            "score": score.ravel(),
        }
        tables.append(
            pd.DataFrame(columns).assign(repeat=repeat, collapsed=collapsed.repeat(FOLDS), majority=majority)
        )
    errors = np.linalg.norm(gains, axis=1) / PATIENTS / scenario.repeats
    return pd.concat(tables), dict(zip(PAPER_GRID, errors, strict=True))


def rates(scenario: Scenario, sweeps: int) -> dict[str, float]:
    "Without a gain, the share of sweeps with any winner; with one, the share in which it is found."
    rng, found = np.random.default_rng(0), []
    for _ in range(sweeps):
        table = compare_alphas(*simulate(scenario, rng))
        found.append(table[table["alpha"].eq(1.5) | (not scenario.gain)][["better", "better_paper"]].any())
    return (100 * pd.DataFrame(found).mean()).to_dict()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sweeps", type=int, default=2000)
    sweeps = parser.parse_args().sweeps
    pool = loky.get_reusable_executor(env={"OPENBLAS_NUM_THREADS": "1"})
    rows = pool.map(rates, SCENARIOS.values(), [sweeps] * len(SCENARIOS))
    print(pd.DataFrame(list(rows), index=list(SCENARIOS)).round(1).to_string())


if __name__ == "__main__":
    main()
