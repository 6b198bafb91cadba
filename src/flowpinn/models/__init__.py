"""Networks as latent flows: embeddings, flows, output maps, and the presets made of them."""

from flowpinn.models.embeddings import Embedding, FourierEmbedding, PeriodicEmbedding, RawEmbedding
from flowpinn.models.flows import EulerFlow, Flow, PlainFlow
from flowpinn.models.model import Model
from flowpinn.models.ode_flow import ODEFlow
from flowpinn.models.outputs import OutputMap, Rescale
from flowpinn.models.presets import MLP, OPINN, ResPINN

__all__ = [
    "MLP",
    "OPINN",
    "Embedding",
    "EulerFlow",
    "Flow",
    "FourierEmbedding",
    "Model",
    "ODEFlow",
    "OutputMap",
    "PeriodicEmbedding",
    "PlainFlow",
    "RawEmbedding",
    "ResPINN",
    "Rescale",
]
