"""One safetensors file with a description, a format version and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from flowpinn.atomic import replacing
from flowpinn.errors import SolutionFileError

FORMAT_VERSION = 1


def write_archive(
    path: Path, description: Mapping[str, Any], tensors: Mapping[str, Tensor]
) -> None:
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    copies = {
        name: tensor.detach().to("cpu", copy=True).contiguous() for name, tensor in tensors.items()
    }
    text = json.dumps(description)
    metadata = {
        "flowpinn_format": str(FORMAT_VERSION),
        "description": text,
        "sha256": _checksum(text, copies),
    }
    with replacing(path) as file:
        file.write(safetensors.torch.save(copies, metadata))


def read_archive(path: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name the solution file in it.")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise SolutionFileError(
            f"{path} is truncated, damaged or not a safetensors file ({error})."
        ) from error
    version = metadata.get("flowpinn_format")
    if version is None:
        raise SolutionFileError(f"{path} is a safetensors file, but not a flowpinn solution.")
    if version != str(FORMAT_VERSION):
        raise SolutionFileError(
            f"{path} has format version {version}, but this flowpinn reads version "
            f"{FORMAT_VERSION}. Upgrade flowpinn."
        )
    text = metadata.get("description", "")
    if metadata.get("sha256") != _checksum(text, tensors):
        raise SolutionFileError(f"{path} was altered after it was saved: its checksum is wrong.")
    return json.loads(text), tensors


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()
