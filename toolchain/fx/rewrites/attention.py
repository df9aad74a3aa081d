"""torch's fused encoder layer, which the stock module uses in evaluation mode and no Arm backend knows."""

import math
from typing import Any

import torch
from torch.fx import Node

from toolchain.fx.editing import arguments, replacement, shape
from toolchain.rules import Found, rewrite

aten = torch.ops.aten
# What torch's fused operator takes `mask_type` to mean; any other has the shape of the scores already.
_KEY_PADDING_MASK = 1
# Far enough below any real score to vanish in a softmax.
_MASKED = -1e9


@rewrite()
def unfused_encoder_layer(node: Node) -> Found:
    """`nn.TransformerEncoderLayer` exports as one fused operator, which is not delegated."""
    if node.target != aten._transformer_encoder_layer_fwd.default:
        return None
    named = arguments(node)

    def layer(given: dict[str, Any]) -> Any:
        def attend(x: Any) -> Any:
            return _self_attention(x, given, *shape(named["src"])[:2])

        def feed_forward(x: Any) -> Any:
            hidden = aten.linear.default(x, given["ffn_weight_1"], given["ffn_bias_1"])
            active = (aten.gelu if given["use_gelu"] else aten.relu).default(hidden)
            return aten.linear.default(active, given["ffn_weight_2"], given["ffn_bias_2"])

        x = given["src"]
        for number, block in enumerate((attend, feed_forward), 1):
            norm = ([given["embed_dim"]], given[f"norm_weight_{number}"], given[f"norm_bias_{number}"], given["eps"])
            if given["norm_first"]:
                x = aten.add.Tensor(x, block(aten.layer_norm.default(x, *norm)))
            else:
                x = aten.layer_norm.default(aten.add.Tensor(x, block(x)), *norm)
        return x

    return replacement(node, layer, named)


def _self_attention(x: Any, given: dict[str, Any], batch: int, length: int) -> Any:
    width, heads = given["embed_dim"], given["num_heads"]
    head_width = width // heads
    # All three at once, as torch does: a slice of the weights would no longer be a constant to the quantizer.
    projected = aten.linear.default(x, given["qkv_weight"], given["qkv_bias"])

    def part(number: int) -> Any:
        own = aten.slice.Tensor(projected, 2, number * width, (number + 1) * width)
        by_head = aten.permute.default(aten.reshape.default(own, [batch, length, heads, head_width]), [0, 2, 1, 3])
        return aten.reshape.default(by_head, [batch * heads, length, head_width])

    queries, keys, values = map(part, range(3))
    scaled = aten.mul.Tensor(queries, 1 / math.sqrt(head_width))
    scores = aten.bmm.default(scaled, aten.permute.default(keys, [0, 2, 1]))
    scores = aten.reshape.default(scores, [batch, heads, length, length])
    if (mask := given["mask"]) is not None:
        if given["mask_type"] == _KEY_PADDING_MASK:
            mask = aten.reshape.default(mask, [batch, 1, 1, length])
        # The fused operator masks wherever the mask is not zero, whatever its type.
        scores = aten.masked_fill.Scalar(scores, aten.ne.Scalar(mask, 0), _MASKED)
    weights = aten.reshape.default(aten.softmax.int(scores, -1), [batch * heads, length, length])
    mixed = aten.reshape.default(aten.bmm.default(weights, values), [batch, heads, length, head_width])
    joined = aten.reshape.default(aten.permute.default(mixed, [0, 2, 1, 3]), [batch, length, width])
    return aten.linear.default(joined, given["proj_weight"], given["proj_bias"])
