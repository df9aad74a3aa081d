"""Applies rules to one graph, and holds each match to its promise that it changes nothing."""

from msgspec.structs import replace

from toolchain.fx import graphs, rewrites
from toolchain.rules import Driver
from toolchain.spec.params import RuleChoice


def of_phase(phase):
    return [rule for rule in rewrites.RULES if rule.phase == phase]


def apply(rules, module):
    def watched(rule):
        def match(node):
            before = str(module.graph), len(module.state_dict())
            found = rule.match(node)
            assert not found or (str(module.graph), len(module.state_dict())) == before, rule.name
            return found

        return replace(rule, match=match)

    driver = Driver(map(watched, rules), RuleChoice(are_on=True), "ethos-u55-128")
    graphs.apply_rules(driver, rules[0].phase, module)
    return driver.applied
