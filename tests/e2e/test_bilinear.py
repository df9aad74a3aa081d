"""nn.Bilinear runs wholly on the NPU, and its rule shows in the result."""


def test_a_bilinear_layer_stays_on_the_npu(warm_space):
    warm_space.model("""
        def case(*batch, **options):
            inputs = lambda: (torch.randn(*batch, 5), torch.randn(*batch, 7))
            return Case(lambda: nn.Bilinear(5, 7, 4, **options), inputs, targets="u55", cpu_ops=[], min_snr_db=30)
        CASES = {"rows": case(2, 3), "no_bias": case(bias=False)}
    """)
    for result in warm_space.doit("test:u55").report["results"]:
        assert [applied["name"] for applied in result["rewrites"]] == ["bilinear_as_linear"]
