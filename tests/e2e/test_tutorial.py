"""The tutorial and the README's first steps, followed as a reader would follow them."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from support.space import REPOSITORY


class Reader:
    """Types commands in a terminal whose environment has lowerit installed."""

    def __init__(self, space):
        self.folder = space.root.parent
        self.environment = space.environment | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}

    def types(self, command):
        """Gives the exit status and the output. requirements.txt stands in for `pip install`."""
        if command.startswith("pip install "):
            return 0, ""
        done = subprocess.run(
            ["bash", "-c", f"{command}\nstatus=$?; pwd; exit $status"],
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
        output, _, folder = done.stdout.rstrip("\n").rpartition("\n")
        self.folder = Path(folder)
        return done.returncode, output


def code_blocks(page):
    return [token for token in MarkdownIt().parse((REPOSITORY / page).read_text()) if token.type == "fence"]


def without_figures(text):
    """Figures move with the tools' versions and the machine, and the widths of columns move with them."""
    return re.sub(r" +", " ", re.sub(r"\b\d[\d,.]*", "N", text))


def hub_is_reachable():
    import httpx2
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url("timm/resnet18.a1_in1k", "model.safetensors"))
    except (httpx2.HTTPError, OSError):
        return False
    return True


@pytest.mark.thorough
def test_the_tutorial_takes_a_pretrained_network_to_a_bundle(warm_space):
    if not os.environ.get("CI") and not hub_is_reachable():
        pytest.skip("needs huggingface.co")
    reader = Reader(warm_space)
    for block in code_blocks("docs/tutorial.md"):
        if block.info != "console":
            name = block.content.partition("\n")[0].removeprefix("# ")
            (reader.folder / name).write_text(block.content)
            continue
        for step in re.split(r"^\$ ", block.content, flags=re.M)[1:]:
            command, *shown = step.splitlines()
            status, output = reader.types(command)
            print(f"$ {command}\n{output}")
            assert status == any(line.startswith("FAIL ") for line in shown)
            for line in shown:
                assert without_figures(line.removesuffix(" ...")) in without_figures(output)

    last_run = json.loads((reader.folder / "build/last-run.json").read_text())
    (result,) = last_run["results"]
    assert (result["verdict"], result["waived"], result["unseen_samples"]) == ("pass", {}, 4)
    assert "execute" not in {action["stage"] for action in last_run["actions"] if action["outcome"] == "ran"}


def test_the_readme_takes_the_example_to_a_bundle(warm_space):
    reader = Reader(warm_space)
    for command in code_blocks("README.md")[0].content.splitlines():
        status, output = reader.types(command)
        assert status == 0, output
    assert (reader.folder / "build/example/small/my-board/bundle/example_small_model.c").is_file()
