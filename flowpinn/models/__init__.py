"""Networks as latent flows: embeddings, flows, output maps, and the presets made of them."""

from flowpinn.models.embeddings import Embedding, FourierEmbedding, PeriodicEmbedding, RawEmbedding
from flowpinn.models.flows import EulerFlow, Flow, PlainFlow
from flowpinn.models.hard import HardConstraints
from flowpinn.models.jet_networks import JetNetwork, SequenceNetwork
from flowpinn.models.model import Model
from flowpinn.models.ode_flow import ODEFlow
from flowpinn.models.outputs import OutputMap, Rescale
from flowpinn.models.presets import HCPINN, MLP, OPINN, ResPINN
from flowpinn.models.windowed import Windowed

__all__ = [
    "HCPINN",
    "MLP",
    "OPINN",
    "Embedding",
    "EulerFlow",
    "Flow",
    "FourierEmbedding",
    "HardConstraints",
    "JetNetwork",
    "Model",
    "ODEFlow",
    "OutputMap",
    "PeriodicEmbedding",
    "PlainFlow",
    "RawEmbedding",
    "ResPINN",
    "Rescale",
    "SequenceNetwork",
    "Windowed",
]
