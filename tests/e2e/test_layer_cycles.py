"""The cycles of each layer, against Vela's own table."""

MODELS = """
def attention(x):
    return nn.functional.scaled_dot_product_attention(x, x.sigmoid(), x, is_causal=True).transpose(1, 2) * 2

def fused():
    return nn.Sequential(nn.Conv2d(3, 16, 3), nn.SiLU(), nn.AvgPool2d(3, 4, 1), nn.Conv2d(16, 4, 1))

UNCHECKED = dict(quantization="beside the point", compiler="Vela gets this wrong without workarounds")
CASES = {
    "fused": Case(fused, lambda: torch.rand(1, 3, 24, 24), without_rules="wide_stride", cpu_ops=["avg_pool2d"],
                  waive=UNCHECKED),
    "attention": Case(attention, lambda: torch.randn(1, 2, 6, 8), waive=UNCHECKED),
}
"""


def rows_in_the_log(space, result):
    rows = (line.split() for line in (space / result["dir"] / "compile.log").read_text().splitlines())
    return [(row[0], int(row[5])) for row in rows if len(row) == 16 and row[2] == "NPU"]


def test_fused_and_decomposed_operators_keep_their_layer(warm_space):
    warm_space.model(MODELS)
    warm_space.write("targets/plain.toml", 'extends = "u55"\nrewrites = false')
    results = warm_space.doit("test:plain").by_case
    rows = {case: rows_in_the_log(warm_space, result) for case, result in results.items()}
    layers = {
        case: {one["node"] or one["operator"]: one["cycles"] for one in result["cost"]["layers"]}
        for case, result in results.items()
    }
    for case in results:
        assert sum(layers[case].values()) == sum(cycles for _, cycles in rows[case])
        assert "operators of no known layer" not in layers[case]

    convolutions = [cycles for kind, cycles in rows["fused"] if kind == "Conv2D"]
    assert [layers["fused"][node] for node in ("conv2d", "conv2d_1")] == convolutions
    assert "avg_pool2d" not in layers["fused"]

    products = sum(cycles for kind, cycles in rows["attention"] if kind == "MatMul")
    assert layers["attention"]["scaled_dot_product_attention"] > products > 0
    assert {one["node"] for one in results["attention"]["fallbacks"]} == {"scaled_dot_product_attention"}
