"""The Helm values that the guides show are taken by the chart, and hold a valid policy."""

import re

import pytest
import yaml

from tests.deploy.helm import ROOT, one, render
from tests.support.commands import run_restow


@pytest.mark.parametrize(
    ("guide", "strategy"),
    [("replace-descheduler", "RemoveDuplicates"), ("save-money", "Consolidate")],
)
def test_a_guides_values_install_its_policy(guide, strategy, tmp_path):
    page = (ROOT / "docs" / "guides" / f"{guide}.md").read_text()
    [values] = re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)
    policy = tmp_path / "policy.yaml"
    policy.write_text(one(render(**yaml.safe_load(values)), "ConfigMap")["data"]["policy.yaml"])
    assert f"It enables {strategy}." in run_restow("validate", policy).stdout
