"""Writing a file so that it holds either its old content or all of the new."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO


def names_a_folder(path: str | PathLike[str]) -> bool:
    """Whether it is one, or ends in a separator, which `Path` would drop."""
    return os.fspath(path).endswith(("/", os.sep)) or Path(path).expanduser().is_dir()


def file_path(path: str | PathLike[str]) -> Path:
    """A user's name for a file, in which `~` is the home folder."""
    if names_a_folder(path):
        raise IsADirectoryError(f"{os.fspath(path)} is a folder. Name a file in it.")
    return Path(path).expanduser()


@contextmanager
def atomic_path(path: str | PathLike[str]) -> Iterator[Path]:
    """A name beside `path`, whose file takes its place if the block ends without an error.

    The result is that of writing in place: `~` is the home folder, a link is followed, and an
    existing file keeps its permissions, which may forbid the write. Errors name `path`.
    """
    target = file_path(path).resolve()
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise PermissionError(errno.EACCES, "Not a file that may be replaced", os.fspath(path))
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        draft.touch(exist_ok=False)
        if target.exists():  # before any content is there for others to read
            shutil.copymode(target, draft)
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        if error.filename in (draft, str(draft)):
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def atomic_file(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """The same, with the draft open for writing."""
    with atomic_path(path) as draft, draft.open("wb") as file:
        yield file
