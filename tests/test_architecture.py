"""The rules that keep keys small and start-up short."""

import ast
import importlib.util
import pkgutil

import pytest

import toolchain
from toolchain.config.built_in import PACKAGE
from toolchain.engine.cache.digests import Memo
from toolchain.engine.cache.own_code import OwnCode

LAYERS = ["cli", "reports", "plan", "stages", "runners", "internals", "ethosu", "config", "engine", "spec"]
FOREIGN = ("torch", "executorch", "torchao")


def imports(layer):
    for path in (PACKAGE / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ([*(node.module or "").split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    used = {name[1] for name in imports(layer) if name[0] == "toolchain"}
    assert used <= set(LAYERS[LAYERS.index(layer) :])
    if layer not in ("stages", "runners", "internals"):
        assert not used & {"stages", "runners", "internals"}
        assert not {name[0] for name in imports(layer)} & set(FOREIGN)


@pytest.mark.parametrize("layer", ["stages", "runners"])
def test_private_names_of_torch_and_executorch_stay_in_internals(layer):
    assert [name for name in imports(layer) if name[0] in FOREIGN and any(part[0] == "_" for part in name)] == []
    attributes = [
        f"{path.name}: {ast.unparse(node)}"
        for path in (PACKAGE / layer).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and node.attr[0] == "_"
        and not node.attr.endswith("__")
        and ast.unparse(node.value) not in ("self", "aten")
    ]
    assert attributes == []


def test_every_private_name_that_we_use_is_still_there():
    from toolchain import internals

    modules = [
        importlib.import_module(f"toolchain.internals.{one.name}") for one in pkgutil.iter_modules(internals.__path__)
    ]
    assert len(modules) > 4
    with internals.warm_up.without_fake_devices(), internals.lowering.serialized_nodes(str) as notes:
        assert notes == {}
    assert internals.speedups.enabled(), "torch has changed: check each patch, then update the version"
    with (
        internals.speedups.faster_passes(),
        internals.lowering.keeping_tosa(),
        internals.lowering.rejections() as reasons,
    ):
        assert reasons == {}


def test_a_stage_is_keyed_on_what_it_imports_and_no_more(tmp_path):
    def covers(root, module):
        code = OwnCode(Memo(str(tmp_path)))
        return code.digest(f"toolchain.{root}") == code.digest(f"toolchain.{root}", f"toolchain.{module}")

    assert covers("stages.lower", "internals.lowering")
    assert covers("stages.rewrite", "stages.rewrites.pooling")
    assert covers("runners.simulator", "ethosu")
    assert not covers("stages.lower", "stages.check")
    assert not covers("stages.export", "cli.run")


def test_no_import_escapes_the_keys(tmp_path):
    code = OwnCode(Memo(str(tmp_path)))
    for path in PACKAGE.rglob("*/*.py"):
        package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
        module, used = f"{package}.{path.stem}".removesuffix(".__init__"), []
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                used += (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                used += (home, *(f"{home}.{alias.name}" for alias in node.names))
        assert code.digest(module) == code.digest(module, *used), path


def test_the_public_api():
    released = {
        "Case",
        "Expect",
        "ExpectedFailure",
        "Quantization",
        "assert_passes",
        "assert_wrapper_is_current",
        "depends_on",
    }
    assert released <= set(toolchain.__all__)
    assert all(callable(getattr(toolchain, name)) for name in toolchain.__all__)
