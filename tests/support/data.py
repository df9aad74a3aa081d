"""Reads data as a case does."""

import torch

from toolchain.data.reader import NEW_STREAM, Reader
from toolchain.data.signature import Signature

EXAMPLE = (torch.zeros(1, 2), 7)


def samples(given, example=EXAMPLE, **options):
    reader = Reader(Signature(example), **options)
    return [sample for sample in reader.samples(given, "the data") if sample is not NEW_STREAM], reader.labels


def read(given, example=EXAMPLE, **options):
    found, _ = samples(given, example, **options)
    assert all(sample[0].dtype == example[0].dtype for sample in found)
    return [[leaf.tolist() if torch.is_tensor(leaf) else leaf for leaf in sample] for sample in found]


def first_inputs(given, *shape, **options):
    """The samples for a model with one input of floats."""
    return [sample[0] for sample in read(given, (torch.zeros(shape),), **options)]
