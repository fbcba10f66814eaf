"""Sweep a public cohort with a preset's settings, and print the results and the time.

python benchmarks/cohorts.py lung1 --alpha 1.5 2.3 --seed 0 1 2 --out DIR
"""

import argparse
import time

from shared import changed, public_study

from thc_nb import sweep


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort")
    parser.add_argument("--alpha", type=float, nargs="+")
    parser.add_argument("--seed", type=int, nargs="+", default=[0])
    parser.add_argument("--shape", type=int, nargs=3, default=[128, 128, 64])
    parser.add_argument("--preset", choices=["default", "paper"], default="default")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--float32", action="store_true", help="train without mixed precision")
    parser.add_argument("--out", required=True)
    options = parser.parse_args()
    for seed in options.seed:
        study = changed(
            public_study(options.cohort),
            images={"shape": tuple(options.shape)},
            network={"preset": options.preset},
            training={"seed": seed, "mixed_precision": not options.float32},
        )
        start = time.perf_counter()
        results = sweep(study, alphas=options.alpha, out=options.out, workers=options.workers)
        print(f"{options.cohort}, seed {seed}: {time.perf_counter() - start:.0f} s\n{results}\n", flush=True)


if __name__ == "__main__":
    main()
