"""Writes docs/rules.md from the rules themselves: python -m scripts.rule_table"""

from pathlib import Path

from toolchain.catalog import RULES
from toolchain.rules import PROOFS, U55, U85, Rule

PAGE = Path(__file__).parents[1] / "docs/rules.md"
_HEAD = """# Rules

A **rule** changes a form of graph that a tool mishandles. Each result lists the rules that applied.
`rewrites = false` in a target turns all of them off, and `Case(..., without_rules=["NAME"])` leaves one out.
"U55" includes the U65. `python -m scripts.rule_table` writes this page.
"""
_INTRODUCTIONS = {
    "rewrite": "A rewrite changes the PyTorch graph, for a fault of {}.",
    "refinement": "A refinement changes ranges or weights, for a fault of {}.",
    "optimization": "An [optimization](performance.md) changes the TOSA graph, to cost less with {}.",
    "workaround": "A workaround changes the TOSA graph or how Vela compiles it, for a fault of {}.",
}


def page() -> str:
    lines = [_HEAD]
    for kind, proof in PROOFS.items():
        rules = [rule for rule in RULES if rule.kind == kind]
        tools = " and ".join(sorted({rule.written_for for rule in rules}))
        lines += [f"## {kind.title()}s\n", f"{_INTRODUCTIONS[kind].format(tools)} {proof}\n"]
        lines += ["| rule | only for | the form |", "|---|---|---|"]
        lines += [*(f"|`{rule.name}`|{_npus(rule)}|{rule.summary}|" for rule in rules), ""]
    return "\n".join(lines)


def _npus(rule: Rule) -> str:
    if rule.npus == U55 + U85:
        return "NPUs" if rule.kind == "rewrite" else ""
    names = (pattern.removeprefix("ethos-").removesuffix("-*").upper() for pattern in rule.npus)
    return ", ".join(name for name in names if name != "U65")


if __name__ == "__main__":
    PAGE.write_text(page())
