"""The figures that the two papers print, in the order of the rows and columns of `experiments`."""

from experiments.hard_constraints import ABLATIONS, FULL_SCHEME, SYSTEM_ROWS, Switches
from experiments.residual_flows import PROBLEMS

# Physics-Informed Residual Flows.

RF_TABLE_1 = {  # rMAE on wave, reaction and convection
    "PINNsFormer": (0.270, 0.015, 0.510),
    "PINNsFormer-encoder": (0.058, 0.017, 0.043),
    "PINNsFormer-linear": (0.022, 0.022, 0.012),
    "PINNsFormer-mlp": (0.142, 0.016, 0.009),
    "PINNMamba": (0.020, 0.010, 0.019),
    "PINNMamba-none": (0.029, 0.013, 0.012),
    "PINNMamba-mlp": (0.015, 0.014, 0.063),
}
RF_TABLE_2 = {  # (rMAE, rRMSE) on wave, reaction, convection and heat
    "PINN": ((0.4101, 0.4141), (0.9803, 0.9785), (0.8514, 0.8989), (0.8956, 0.9404)),
    "QRes": ((0.5349, 0.5265), (0.9826, 0.9830), (0.9035, 0.9245), (0.8381, 0.8800)),
    "FLS": ((0.1020, 0.1190), (0.0220, 0.0390), (0.1730, 0.1970), (0.7491, 0.7866)),
    "PINNsFormer": ((0.3559, 0.3632), (0.0146, 0.0296), (0.4527, 0.5217), (0.2129, 0.2236)),
    "RoPINN": ((0.1650, 0.1720), (0.0070, 0.0170), (0.6350, 0.7200), (0.1545, 0.1622)),
    "KAN": ((0.1433, 0.1458), (0.0166, 0.0343), (0.6049, 0.6587), (0.0901, 0.1042)),
    "PINNMamba": ((0.0197, 0.0199), (0.0094, 0.0217), (0.0188, 0.0201), (0.0535, 0.0583)),
    "SOAP": ((0.2825, 0.2851), (0.0048, 0.0096), (0.0340, 0.0363), (0.0098, 0.0086)),
    "PirateNet": ((0.2544, 0.2637), (0.0589, 0.0965), (0.9704, 0.9704), (0.0005, 0.0005)),
    "ResPINN": ((0.0130, 0.0154), (0.0047, 0.0075), (0.0028, 0.0046), (0.0035, 0.0048)),
}
RF_TABLE_3 = {  # (rMAE, rRMSE) on wave, reaction and convection
    "O-PINN-tanh": ((0.038, 0.039), (0.018, 0.035), (0.014, 0.016)),
    "O-PINN": ((0.053, 0.059), (0.003, 0.005), (0.003, 0.003)),
    "ResPINN-tanh": ((0.030, 0.030), (0.008, 0.017), (0.015, 0.016)),
    "ResPINN": ((0.070, 0.074), (0.008, 0.009), (0.006, 0.006)),
}
RF_TABLE_5 = {  # rRMSE of PINN, PINNMamba and ResPINN; None where it ran out of memory
    "burgers_1d": (3.3e-2, 1.1e-3, 1.4e-3),
    "burgers_2d": (5.2e-1, None, None),
    "poisson_2d_c": (6.8e-1, 5.7e-1, 7.1e-1),
    "poisson_2d_cg": (6.6e-1, 1.4e-1, 8.6e-3),
    "poisson_3d_cg": (5.0e-1, None, None),
    "poisson_2d_ms": (6.4e-1, 6.0e-1, 7.5e-1),
    "heat_2d_vc": (9.8e-1, None, None),
    "heat_2d_ms": (6.9e-2, None, 4.5e-3),
    "heat_2d_cg": (2.3e-2, None, None),
    "ns_2d_c": (5.1e-2, None, None),
    "ns_2d_cg": (1.1e-1, 7.8e-3, 9.8e-3),
    "wave_1d_c": (5.5e-1, 1.0e-1, 3.7e-2),
    "wave_2d_cg": (1.6, None, None),
    "gray_scott_2d": (9.4e-2, None, None),
    "poisson_nd": (1.1e-3, None, None),
    "heat_nd": (5.3e-3, None, None),
}
RF_TABLE_6 = {  # L2 of PirateNet and ResPINN
    "allen_cahn": (2.24e-5, 2.19e-5),
    "kdv": (7.04e-4, 5.05e-4),
    "ginzburg_landau": (1.49e-2, 4.01e-3),
    "cavity-5000-50": (3.24e-1, 3.69e-1),
    "rayleigh_taylor": (7.32e-2, 9.63e-2),
}
RF_TABLE_7 = {  # (rMAE, rRMSE) on wave, reaction, convection and heat
    ("PINN", 64): ((0.0080, 0.0081), (0.0271, 0.0502), (0.0059, 0.0072), (0.0003, 0.0003)),
    ("ResPINN", 32): RF_TABLE_2["ResPINN"],
    ("ResPINN", 64): ((0.0069, 0.0068), (0.0058, 0.0120), (0.0046, 0.0050), (0.0005, 0.0005)),
}
RF_TABLE_8 = {  # weights, seconds for a call of L-BFGS, and MiB, on wave
    "PINN": (527_000, 1.01, 2028),
    "ResPINN": (53_000, 1.27, 2025),
    "PINNsFormer": (454_000, 6.97, 19170),
    "PINNMamba": (286_000, 6.77, 15574),
    "PirateNet": (724_000, 3.12, 7324),
}


def residual_flows(problem: str, model: str) -> float | None:
    """A model's L2 error in Table 2, or else in Table 3, which has no column for heat."""
    errors = (RF_TABLE_2 if model in RF_TABLE_2 else RF_TABLE_3)[model]
    return dict(zip(PROBLEMS, (l2 for _, l2 in errors), strict=False)).get(problem)


# Stability in Training PINNs for Stiff PDEs.

HC_TABLE_1 = {  # labelled L2: causal training, enhanced RBA and HC-PINN
    "allen_cahn_case1": (6.95e-2, 2.62e-3, 8.29e-4),
    "allen_cahn_case2": (1.78e-2, 1.08e-3, 2.14e-4),
    "cahn_hilliard": (3.49e-1, 9.83e-2, 5.61e-4),
    "kuramoto_sivashinsky": (2.72e-1, 3.64e-2, 5.37e-4),
}
# fmt: off
HC_ABLATIONS = {  # by row, (L2, L1) for one field, or the L2 errors of two
    "allen_cahn_case1": (
        (8.29e-4, 5.34e-4), (7.64e-2, 1.66e-2), (1.24e-3, 6.10e-4), (2.86e-2, 8.20e-3),
        (9.99e-1, 9.99e-1), (9.99e-1, 9.99e-1), (1.05e-2, 2.65e-3), (1.86e-3, 7.31e-4),
        (1.88e-2, 4.71e-3), (4.34e-3, 1.24e-3), (5.12e-1, 3.18e-1), (9.99e-1, 9.98e-1),
    ),
    "allen_cahn_case2": (
        (3.53e-4, 2.14e-4), (7.04e-4, 3.26e-4), (8.32e-4, 3.72e-4), (9.80e-4, 3.91e-4),
        (9.99e-1, 9.99e-1), (9.99e-1, 9.99e-1), (5.11e-2, 1.21e-2), (5.03e-2, 8.27e-3),
        (4.58e-2, 1.10e-2), (3.03e-2, 4.25e-3), (4.02e-1, 1.42e-1), (5.11e-1, 3.28e-1),
    ),
    "kuramoto_sivashinsky": (
        (4.04e-2, 1.46e-2), (5.37e-4, 1.02e-3), (1.68e-2, 8.94e-3), (1.30e-2, 7.79e-3),
        (9.84e-3, 6.36e-3), (2.50e-3, 1.81e-3), (2.13e-1, 9.74e-2), (2.00e-1, 1.04e-1),
        (1.54e-2, 1.21e-2), (9.60e-3, 8.75e-3), (2.11e-1, 1.06e-1), (3.01e-1, 1.97e-1),
    ),
    "cahn_hilliard": (
        (1.06e-3, 5.61e-4), (9.75e-4, 5.65e-4), (2.50e-1, 5.87e-2), (3.87e-3, 1.91e-3),
        (9.99e-1, 9.99e-1), (9.99e-1, 9.99e-1), (3.48e-1, 2.94e-1), (2.37e-1, 1.09e-1),
        (4.07e-1, 3.45e-1), (1.55e-2, 8.20e-3), (9.99e-1, 9.99e-1), (9.99e-1, 9.98e-1),
    ),
    "gray_scott": (
        (8.98e-4, 7.92e-3), (2.05e-4, 8.46e-4), (4.93e-3, 3.03e-2), (2.86e-3, 8.20e-3),
        (9.01e-3, 4.27e-3), (7.59e-3, 3.98e-3), (5.11e-3, 2.58e-2), (1.23e-3, 9.74e-3),
        (8.09e-1, 9.99e-1), (2.06e-1, 7.43e-1), (5.37e-1, 2.58e-1), (1.15e-1, 2.62e-1),
        (9.53e-2, 8.65e-2), (9.21e-2, 2.98e-1),
    ),
    "schrodinger": (
        (1.80e-4, 2.58e-4), (1.84e-4, 3.27e-4), (7.34e-3, 1.23e-2), (8.32e-3, 1.39e-2),
        (1.10e-3, 2.10e-3), (1.70e-3, 3.27e-3), (1.00e-1, 1.83e-1), (9.56e-2, 1.56e-1),
        (8.09e-1, 9.99e-1), (9.99e-1, 8.78e-1), (5.04e-2, 1.21e-1), (5.44e-2, 7.26e-2),
        (6.60e-2, 1.05e-1), (3.63e-1, 5.06e-1),
    ),
    "advection60": (
        (1.82e-2, 1.03e-2), (9.75e-2, 8.65e-2), (7.50e-1, 7.87e-1), (3.87e-2, 5.47e-2),
        (7.44e-1, 8.01e-1), (1.07e-1, 1.19e-1), (7.65e-1, 7.71e-1), (8.66e-1, 8.34e-1),
    ),
}
# fmt: on
HC_TABLE_7 = {  # (L1, L2) at c = 30, 40, 50 and 60, as the mean of ten seeds
    "HC-PINN": ((0.0030, 0.0041), (0.0141, 0.0159), (0.0147, 0.0164), (0.0171, 0.0182)),
    "CINN": ((0.0478, 0.0579), (0.0714, 0.0852), (0.4692, 0.5365), (0.7293, 0.7134)),
    "baseline": ((0.0873, 0.1003), (0.3918, 0.4395), (0.7140, 0.7797), (0.8339, 0.8664)),
}
HC_NOTEBOOKS = {  # L2 of the full scheme, where the first author's notebooks show another
    "kuramoto_sivashinsky": 1.46e-3,
    "schrodinger": 2.585e-3,
}
HC_SNAPSHOTS = {0.5: 8.04e-5, 1: 1.33e-4}  # L2 by time


def hard_constraints(problem: str, row: Switches) -> float:
    """A row's L2 error, in the worse field of a system."""
    errors = HC_ABLATIONS[problem][ABLATIONS[problem].index(row)]
    return max(errors) if ABLATIONS[problem] is SYSTEM_ROWS else errors[0]


def hc_headline(problem: str) -> float:
    """The full scheme's L2 error, from the notebooks where they differ from the paper."""
    return HC_NOTEBOOKS.get(problem, hard_constraints(problem, FULL_SCHEME[problem]))
