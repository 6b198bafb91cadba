"""Peak memory of each diagnostic on the paper's ResPINN and its 101 × 101 grid.

    python benchmarks/diagnostics_memory.py [NAME ...]

Each runs in a process of its own. The script exits non-zero if one takes 4 GB or more.
"""

import sys

import numpy as np

import flowpinn as fp
from process import apart, peak_gigabytes

NAMES = [
    "singular_values",
    "decorrelation",
    "update_sizes",
    "alignment",
    "readout",
    "input_gradients",
    "gauss_newton",
]


def measure(name):
    problem = fp.catalog.convection()
    model = fp.ResPINN(
        problem, width=64, blocks=10, layers=3, activation="wavelet", embedding="raw"
    )
    grid = np.meshgrid(*(np.linspace(*ends, 101) for ends in problem.domain.bounds.values()))
    getattr(fp.diagnostics, name)(problem, model, np.stack(grid, axis=-1).reshape(-1, 2))
    return peak_gigabytes()


if __name__ == "__main__":
    peaks = []
    for name in sys.argv[1:] or NAMES:
        gigabytes = apart(measure, name)
        print(f"| `{name}` | {gigabytes:.1f} GB |", flush=True)
        peaks.append(gigabytes)
    sys.exit(max(peaks) >= 4)
