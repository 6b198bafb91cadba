"""The folder of results: one JSON file for each run, and beside it any picture of its solution."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from experiments.cell import Config
from flowpinn.atomic import atomic_file

RECORDED = Path(__file__).resolve().parents[1] / "results"


@dataclass(frozen=True)
class Store:
    folder: Path = RECORDED

    def read(self, config: Config) -> dict[str, Any] | None:
        """The run's record; None if it is absent, lacks its maps, or has another configuration."""
        path = self._path(config, "json")
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_bytes())
            has_maps = not config.pictured or self._path(config, "npz").exists()
            is_whole = has_maps or "failure" in record
            return record if record["config"] == config.to_data() and is_whole else None
        except (ValueError, KeyError, TypeError) as error:
            raise SystemExit(
                f"{path} is not a record ({error}). Restore it or delete it."
            ) from None

    def is_finished(self, config: Config) -> bool:
        record = self.read(config)
        return record is not None and "failure" not in record

    def write(self, config: Config, facts: Mapping[str, Any]) -> None:
        entries = {"config": config.to_data(), **facts}
        lines = (f" {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        with atomic_file(self._path(config, "json")) as file:
            file.write(("{\n" + ",\n".join(lines) + "\n}\n").encode())

    def read_maps(self, config: Config) -> dict[str, np.ndarray] | None:
        if not self.is_finished(config):
            return None
        with np.load(self._path(config, "npz")) as maps:
            return dict(maps)

    def write_maps(self, config: Config, maps: Mapping[str, Any]) -> None:
        with atomic_file(self._path(config, "npz")) as file:
            np.savez_compressed(file, **maps)

    def claim_path(self, config: Config) -> Path:
        """The file that names the Slurm job which still owes this run's record."""
        return self._path(config, "job")

    def checkpoint_path(self, config: Config) -> Path:
        """The file from which an unfinished run goes on. Each configuration has its own."""
        checksum = zlib.crc32(json.dumps(config.to_data()).encode())
        return self._path(config, f"{checksum:08x}.safetensors")

    def _path(self, config: Config, suffix: str) -> Path:
        return self.folder / f"{config.name}.{suffix}"
