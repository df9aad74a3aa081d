"""The driver of rules, and the page that lists them."""

import pytest
import torch
from torch import nn

from scripts import rule_table
from toolchain.catalog import RULES
from toolchain.fx import graphs, rewrites
from toolchain.rules import Driver
from toolchain.spec.params import RuleChoice


def driven(model, choice, npu="ethos-u55-128"):
    module = graphs.runnable(torch.export.export(model, (torch.randn(1, 2, 9, 9),)))
    driver = Driver(rewrites.RULES, choice, npu)
    graphs.apply_rules(driver, "for-npu", module)
    return driver


@pytest.mark.parametrize(
    ("choice", "npu", "applied"),
    [
        (RuleChoice(True), "ethos-u65-256", ["wide_max_pool"]),
        (RuleChoice(True, ("wide_max_pool",)), "ethos-u55-128", ["wide_stride"]),
        (RuleChoice(True), "ethos-u85-128", []),
        (RuleChoice(False), "ethos-u55-128", []),
    ],
)
def test_one_value_and_the_npu_say_which_rules_are_on(choice, npu, applied):
    assert [rule.name for rule in driven(nn.MaxPool2d(4), choice, npu).applied] == applied


def test_a_rule_says_why_it_cannot_help():
    (declined,) = driven(nn.AvgPool2d(3, stride=4, ceil_mode=True), RuleChoice(True)).declined
    assert declined.rule == "wide_stride" and "pad the input instead" in declined.reason


def test_each_rule_has_its_own_name_and_a_summary():
    assert len({rule.name for rule in RULES if rule.summary.endswith(".")}) == len(RULES)


def test_the_page_of_rules_is_current():
    assert rule_table.PAGE.read_text() == rule_table.page(), "run python -m scripts.rule_table"
