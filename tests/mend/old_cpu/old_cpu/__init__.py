from collections.abc import Iterable

import torch  # noqa: F401
from torch._six import string_classes

from ._C import results


def flat(item):
    nested = isinstance(item, Iterable) and not isinstance(item, string_classes)
    return [leaf for part in item for leaf in flat(part)] if nested else [item]


def answers():
    return {name: flat(values) for name, values in results().items()}
