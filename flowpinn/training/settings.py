"""A stage's options as plain data, by which a checkpoint and other processes know it again."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np


def plain_settings(value: Any) -> Any:
    """Numbers, text, lists and dicts. What is none of those, such as a function, becomes None."""
    if is_dataclass(value) and not isinstance(value, type):
        options = {field.name: getattr(value, field.name) for field in fields(value) if field.repr}
        return {"kind": type(value).__name__} | plain_settings(options)
    if isinstance(value, partial):
        return {"kind": "partial"} | plain_settings(value.keywords)
    if isinstance(value, Mapping):
        return {str(key): plain_settings(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain_settings(item) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if type(value) in (bool, int, float, str) else None
