NO_DRIVER = {"VK_DRIVER_FILES": "/no/such/driver.json"}


def test_without_a_driver_the_verdict_is_not_run_and_never_comes_from_the_cache(space):
    space.model('CASES = {"c": Case(lambda x: x * x, lambda: torch.rand(4), targets="vgf-fp")}')
    result = space.doit("test", status=1, **NO_DRIVER).result
    assert (result["verdict"], result["reason"], result["ran_on"]) == ("not-run", "missing-tool", None)
    assert "apt-get install mesa-vulkan-drivers" in result["message"]
    assert not (space / "build/net/c/vgf-fp/outputs.npz").exists()
    assert space.doit("test", "--strict", status=1, **NO_DRIVER).ran == {"execute", "check"}
    space.doit("test:vgf-fp", status=1, **NO_DRIVER)

    assert space.doit("test:vgf-fp").result["ran_on"] == "vulkan"
    assert space.doit("test", status=1, **NO_DRIVER).result["verdict"] == "not-run"
