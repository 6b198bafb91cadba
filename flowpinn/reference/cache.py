"""Arrays kept on disk, under a hash of their inputs."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import platformdirs

from flowpinn.atomic import atomic_file

Arrays: TypeAlias = dict[str, Any]


def cache_folder() -> Path:
    folder = os.environ.get("FLOWPINN_CACHE") or platformdirs.user_cache_dir("flowpinn")
    return Path(folder).expanduser()


def cached(
    name: str,
    inputs: Iterable[np.ndarray],
    compute: Callable[[], Arrays],
    confirm: Callable[[Arrays], bool] = lambda _: True,
) -> Arrays:
    """`compute()`, or the stored result if `confirm` accepts it: a function cannot be hashed.

    A damaged or unwritable cache only costs time.
    """
    digest = hashlib.sha256()
    for array in inputs:
        digest.update(str(array.shape).encode() + array.tobytes())
    path = cache_folder() / f"{name}-{digest.hexdigest()[:24]}.npz"
    damage = (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile)
    with suppress(*damage), path.open("rb") as file, np.load(file) as archive:
        if confirm(stored := dict(archive)):
            return stored
    result = compute()
    with suppress(OSError), atomic_file(path) as draft:
        np.savez(draft, **result)
    return result


def source_of(*modules: str) -> np.ndarray:
    """The text of these files of this package, as an input: a mended solver then runs anew."""
    texts = (Path(__file__).with_name(f"{module}.py").read_bytes() for module in modules)
    return np.frombuffer(b"".join(texts), np.uint8)
