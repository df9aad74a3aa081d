"""A toy package that people edit, as they do ExecuTorch. The stage `shout` uses it, and no list names its parts."""

NAME = "toy_tool"
_VOICE = """
import functools, os
from toy_tool.marks.end import END
from toy_tool.passes import run_passes

START = os.environ.get("TOY_START", "")


@functools.cache
def middle():
    return os.environ.get("TOY_MIDDLE", "")


def shout(text):
    from toy_tool.late import WORD

    with open(os.path.join(os.path.dirname(__file__), "data/accent.txt")) as accent:
        return START + run_passes(text.upper()) + middle() + WORD + accent.read() + END
"""
PASSES = f"{NAME}/passes"
"""Like Arm's passes, these count function by function. Each runs only for some texts, and two remember a value."""
_MANAGER = """
from toy_tool.passes.digits import Ones, Twos, Threes

def run_passes(text):
    for one in ({}):
        if one.target in text:
            text = one().call(text)
    return text
"""
_DIGITS = """
{}
import functools
from toolchain.engine.workers.parallel import in_fork
from toy_tool.passes import helpers

KNOWN, AT_IMPORT = {{}}, helpers.at_import()

@functools.cache
def cached():
    return helpers.for_the_cache()

class Ones:
    target = "1"
    def call(self, text):
        return text.replace("1", {!r}) + cached()

class Twos:
    target = "2"
    def call(self, text):
        if not KNOWN:
            KNOWN["word"] = helpers.remembered()
        return text + KNOWN["word"] + AT_IMPORT

class Threes:
    target = {!r}
    def call(self, text):
        return text + in_fork(helpers.forked)
"""
_HELPERS = ("at_import", "for_the_cache", "remembered", "forked")


def _helpers(edited: str) -> str:
    return "".join(f"def {name}():\n    return {name[0] + '*' * (name == edited)!r}\n" for name in _HELPERS)


CHOICES: dict[str, list[str | None]] = {
    "$TOY_USES_TOOL": ["yes"],
    f"{NAME}/__init__.py": [_VOICE],
    f"{NAME}/marks/end.py": ["END = ''", "END = '!'"],
    f"{NAME}/late/__init__.py": ["WORD = ''", "WORD = 'a'"],
    f"{NAME}/data/accent.txt": ["", "^"],
    f"{PASSES}/__init__.py": [_MANAGER.format(order) for order in ("Ones, Twos, Threes", "Threes, Twos, Ones")],
    f"{PASSES}/digits.py": [
        _DIGITS.format(*edit) for edit in (("", "2", "3"), ("# Why.\n", "2", "3"), ("", "i", "3"), ("", "2", "1"))
    ],
    f"{PASSES}/helpers.py": [_helpers(name) for name in ("", *_HELPERS)],
    "$TOY_START": [None, ">"],
    "$TOY_MIDDLE": [None, "-"],
}
