"""What every script shares: its options, its printed verdict, its figure and its exit status."""

import argparse
import inspect
import io
import re
import sys
import warnings
from pathlib import Path

import matplotlib
from matplotlib import pyplot

import flowpinn as fp

matplotlib.use("Agg")


class Report:
    """A script's findings. The claim is its docstring.

    A check must pass. A control is the same test on a case that it must reject.
    """

    def __init__(self, script, claim, steps=None):
        parser = argparse.ArgumentParser(description=claim)
        parser.add_argument("--out", type=Path, default=Path("runs/analysis"), metavar="DIR")
        if steps:
            parser.add_argument("--steps", type=int, default=steps, help="of each training")
        if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack Greek letters
            sys.stdout.reconfigure(encoding="utf-8")
        self.options = parser.parse_args()
        self.options.out.mkdir(parents=True, exist_ok=True)
        self._picture = self.options.out / f"{Path(script).stem}.png"
        self._outcomes = []
        # Some trainings are meant to fail, and each script reports its own errors.
        warnings.simplefilter("ignore", fp.ConvergenceWarning)
        print(f"CLAIM\n{inspect.cleandoc(claim)}\n\nMEASUREMENT")

    def note(self, measurement):
        print(f"  {'':17}{measurement}")

    def check(self, passed, measurement):
        self._record(bool(passed), "check passes" if passed else "CHECK FAILS", measurement)

    def control(self, passed, measurement):
        if re.search(r"\bnan\b", measurement):  # any comparison with NaN would reject it
            self._record(False, "CONTROL BROKEN", measurement)
        else:
            self._record(
                not passed, "CONTROL PASSES" if passed else "control rejected", measurement
            )

    def _record(self, as_expected, outcome, measurement):
        self._outcomes.append(as_expected)
        print(f"  {outcome:17}{measurement}")

    def axes(self, columns, rows=1):
        size = (4.8 * columns, 3.7 * rows)
        return pyplot.subplots(rows, columns, figsize=size, layout="constrained")[1]

    def finish(self):
        pyplot.savefig(self._picture, dpi=110)
        pyplot.close()
        if not self._outcomes:
            verdict = "None: this study only reports."
        elif all(self._outcomes):
            verdict = "The claim holds as stated above, and every control is rejected."
        else:
            verdict = f"FAILED in {self._outcomes.count(False)} of {len(self._outcomes)} tests."
        print(f"\nVERDICT\n{verdict}\nThe figure is in {self._picture}")
        if not all(self._outcomes):
            sys.exit(1)
