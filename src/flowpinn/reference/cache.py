"""Arrays kept on disk, under a hash of their inputs."""

import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import platformdirs

from flowpinn.atomic import replacing


def cache_folder() -> Path:
    return Path(os.environ.get("FLOWPINN_CACHE") or platformdirs.user_cache_dir("flowpinn"))


def cached(
    name: str,
    inputs: Iterable[np.ndarray],
    compute: Callable[[], np.ndarray],
    confirm: Callable[[np.ndarray], bool],
) -> np.ndarray:
    """`compute()`, or the stored result if `confirm` accepts it: a function cannot be hashed.

    A damaged or unwritable cache only costs time.
    """
    digest = hashlib.sha256()
    for array in inputs:
        digest.update(str(array.shape).encode() + array.tobytes())
    path = cache_folder() / f"{name}-{digest.hexdigest()[:24]}.npz"
    damage = (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile)
    with suppress(*damage), path.open("rb") as file, np.load(file) as archive:
        if confirm(stored := archive["result"]):
            return stored
    result = compute()
    with suppress(OSError), replacing(path) as draft:
        np.savez(draft, result=result)
    return result
