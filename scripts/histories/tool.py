"""A toy package that people edit, as they do ExecuTorch. The stage `shout` uses it, and no list names its parts."""

NAME = "toy_tool"
_VOICE = """
import functools, os
from toy_tool.marks.end import END

START = os.environ.get("TOY_START", "")


@functools.cache
def middle():
    return os.environ.get("TOY_MIDDLE", "")


def shout(text):
    from toy_tool.late import WORD

    with open(os.path.join(os.path.dirname(__file__), "data/accent.txt")) as accent:
        return START + text.upper() + middle() + WORD + accent.read() + END
"""
CHOICES: dict[str, list[str | None]] = {
    "$TOY_USES_TOOL": ["yes"],
    f"{NAME}/__init__.py": [_VOICE],
    f"{NAME}/marks/end.py": ["END = ''", "END = '!'"],
    f"{NAME}/late/__init__.py": ["WORD = ''", "WORD = 'a'"],
    f"{NAME}/data/accent.txt": ["", "^"],
    "$TOY_START": [None, ">"],
    "$TOY_MIDDLE": [None, "-"],
}
