"""The JSON Schema and the reference page agree with the definitions."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from restow._cli.main import restow
from restow._config.checker import key_places, type_info
from restow._config.documents import parse_documents
from restow._policy.evictor import with_filters
from restow._policy.schema import policy_schema
from restow._policy.settings import Settings
from restow._policy.v1alpha2 import PolicyFile
from restow._strategies import STRATEGIES
from tests.policy.policies import EVERYTHING, PLAIN, converted, load, with_plugin
from tests.policy.test_v1alpha1 import OLD_EVERYTHING

DOCS = Path(__file__).parents[2] / "docs"
PAGE = DOCS / "reference/policy.md"


@pytest.fixture(scope="module")
def validator():
    schema = policy_schema(STRATEGIES)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def data(text):
    return parse_documents(text, "f")[0].plain()


def test_the_committed_schema_is_current(capsys):
    assert restow(["validate", "--schema"]) == 0
    committed = json.loads((DOCS / "policy.schema.json").read_text())
    fix = "run: python -m scripts.reference"
    assert committed == json.loads(capsys.readouterr().out), fix


def test_the_schema_accepts_valid_policies(validator):
    validator.validate(data(EVERYTHING))
    validator.validate(converted(OLD_EVERYTHING))
    validator.validate(data(with_plugin("RemoveDuplicates", "null")))
    validator.validate(data(with_plugin("LoadAware", "{metrics: {type: null, address: null}}")))


@pytest.mark.parametrize(
    "edit",
    [
        ("profiles", "profile"),
        ("maxPodLifeTimeSeconds", "podRestartThreshold"),
        ("600", "-1"),
        ("deschedule:", "balance:"),
        ("name: PodLifeTime", "name: PodLifetime"),
        ("profiles", "restow: {settleTimeout: '60'}\nprofiles"),
        ("profiles", "restow: {maxUnavailable: 101%}\nprofiles"),
    ],
)
def test_the_schema_rejects_faulty_policies(validator, edit):
    assert not validator.is_valid(data(PLAIN.replace(*edit)))


def test_the_reference_names_every_key():
    words = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", PAGE.read_text()))))
    kinds = (PolicyFile, Settings, *with_filters(STRATEGIES).values())
    keys = {key for kind in kinds for key, _ in key_places(type_info(kind))}
    assert keys - words == set()


def test_the_examples_in_the_reference_are_faultless():
    examples = re.findall(r"```yaml\n(.*?)```", PAGE.read_text(), re.DOTALL)
    assert {load(example).warnings for example in examples} == {()}
