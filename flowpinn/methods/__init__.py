"""The two papers' networks and the methods that they compare against, at their published sizes.

As published, they take coordinates and give fields in the user's units, with no scaling.
"""

from flowpinn.methods.gated import ModifiedMLP, PirateNet
from flowpinn.methods.headline import HCPINN, OPINN, ResPINN
from flowpinn.methods.kan import KAN
from flowpinn.methods.parts import Harmonics
from flowpinn.methods.pinnmamba import PINNMamba
from flowpinn.methods.pinnsformer import PINNsFormer
from flowpinn.methods.plain import CINN, FLS, PINN, QRes
from flowpinn.methods.recipes import causal_training, enhanced_rba
from flowpinn.methods.ropinn import RoPINN
from flowpinn.methods.self_scaled import SelfScaled
from flowpinn.methods.soap import SOAP

__all__ = [
    "CINN",
    "FLS",
    "HCPINN",
    "KAN",
    "OPINN",
    "PINN",
    "SOAP",
    "Harmonics",
    "ModifiedMLP",
    "PINNMamba",
    "PINNsFormer",
    "PirateNet",
    "QRes",
    "ResPINN",
    "RoPINN",
    "SelfScaled",
    "causal_training",
    "enhanced_rba",
]
