"""One safetensors file with a description, a format version and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from flowpinn.atomic import atomic_file
from flowpinn.errors import SolutionFileError


class Format(NamedTuple):
    """A kind of file, the metadata key that marks it, and the version that is written."""

    kind: str
    key: str
    version: int


SOLUTION = Format("solution", "flowpinn_format", 5)
CHECKPOINT = Format("checkpoint", "flowpinn_checkpoint", 5)


def write_archive(
    path: str | PathLike[str],
    form: Format,
    description: Mapping[str, Any],
    tensors: Mapping[str, Tensor],
) -> None:
    # Copies, since safetensors refuses tensors that share memory, as tied weights do.
    # `contiguous()` would keep any stride along an axis of one entry, which the checksum refuses.
    copies = {
        name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    text = json.dumps(description)
    metadata = {
        form.key: str(form.version),
        "description": text,
        "sha256": _checksum(text, copies),
    }
    with atomic_file(path) as file:
        file.write(safetensors.torch.save(copies, metadata))


def read_archive(path: Path, form: Format) -> tuple[int, dict[str, Any], dict[str, Tensor]]:
    """The file's version, description and tensors."""
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise SolutionFileError(
            f"{path} is truncated, damaged or not a safetensors file ({error})."
        ) from error
    version = metadata.get(form.key)
    if version is None:
        raise SolutionFileError(f"{path} is a safetensors file, but not a flowpinn {form.kind}.")
    if version not in map(str, range(1, form.version + 1)):
        raise SolutionFileError(
            f"{path} has format version {version}, but this flowpinn reads up to version "
            f"{form.version}. Upgrade flowpinn."
        )
    text = metadata.get("description", "")
    if metadata.get("sha256") != _checksum(text, tensors):
        raise SolutionFileError(f"{path} was altered after it was saved: its checksum is wrong.")
    return int(version), json.loads(text), tensors


def _checksum(text: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def packed(value: Any, tensors: dict[str, Tensor]) -> Any:
    """JSON data that keeps tuples and keys as they are. Copies of tensors go into `tensors`."""
    if isinstance(value, Tensor):
        tensors[name := str(len(tensors))] = value.detach().to("cpu", copy=True)
        return {"tensor": name}
    if isinstance(value, Mapping):
        return {"dict": packed([[key, item] for key, item in value.items()], tensors)}
    if isinstance(value, list | tuple):
        items = [packed(item, tensors) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    raise TypeError(f"A checkpoint holds no code, so it cannot keep a {type(value).__name__}.")


def unpacked(data: Any, tensors: Mapping[str, Tensor]) -> Any:
    match data:
        case {"tensor": name}:
            return tensors[name]
        case {"dict": pairs}:
            return dict(unpacked(pairs, tensors))
        case {"tuple": items}:
            return tuple(unpacked(items, tensors))
        case list():
            return [unpacked(item, tensors) for item in data]
    return data
