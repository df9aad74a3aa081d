"""If a batch norm is left after calibration, torchao exports 96 patterns of quantization-aware training to look for."""

from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx import GraphModule
from torchao.quantization.pt2e import qat_utils

from toolchain.internals.speedups import Patch

_fold = qat_utils._fold_conv_bn_qat_helper


def patches() -> Iterator[Patch]:
    yield qat_utils, "_fold_conv_bn_qat_helper", _fold_if_any_can_match


def _fold_if_any_can_match(module: GraphModule, *args: Any, **kwargs: Any) -> Any:
    """Each pattern has a square root. Without one, only the steps before and after the search are left."""
    if module.graph.find_nodes(op="call_function", target=torch.ops.aten.sqrt.default):
        return _fold(module, *args, **kwargs)
    with mock.patch.object(qat_utils, "itertools", mock.Mock(product=lambda *options: ())):
        return _fold(module, *args, **kwargs)
