"""Static checks of the Chinese catalogue against the source and the templates."""

import ast
from functools import cache
from pathlib import Path
from string import Formatter

import pytest
from jinja2 import Environment, nodes

import psoreg
from psoreg.report.translations import CHINESE

PACKAGE_DIRECTORY = Path(psoreg.__file__).parent
# The source computes these keys from identifiers, so they are no string literals in it.
COMPUTED_KEYS = {"Mean", "Persistence", "Seasonal", "Ridge", "Fold", "Repeat", "Step", "Group"}
COMPUTED_KEYS |= {"horizon", "contender", "normalize", "learning_rate", "long-run variance", "AR(1)", "logarithm"}
COMPUTED_KEYS |= {f"{search}-{network}" for search in ("RS", "Multistart", "Random") for network in ("BP", "Elman")}


@cache
def parse_sources():
    paths = [path for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")) if not path.stem.endswith("translations")]
    return [(path, ast.parse(path.read_text("utf-8"))) for path in paths]


def get_function_name(call):
    return getattr(call.func, "attr", getattr(call.func, "id", ""))


def list_literals(node):
    if isinstance(node, ast.IfExp):
        return list_literals(node.body) + list_literals(node.orelse)
    return [node.value] if isinstance(node, ast.Constant) else []


def list_templates(call):
    function_name = get_function_name(call)
    if function_name == "format_count":
        return ["{count:,} " + noun + "{s}" for noun in list_literals(call.args[1])]
    return list_literals(call.args[0]) if function_name in ("Message", "join_messages", "translate") else []


def get_fields(template):
    """Return the fields and their formats, apart from the English plural suffix."""
    return {(name, spec) for _, name, spec, _ in Formatter().parse(template) if name and name != "s"}


@pytest.fixture(scope="module")
def source_strings():
    """The templates that are passed for translation, and all string literals."""
    templates = {}
    literals = set()
    for path, tree in parse_sources():
        for node in ast.walk(tree):
            if isinstance(node, ast.Call) and node.args:
                templates |= dict.fromkeys(list_templates(node), path.name)
            elif isinstance(node, ast.Constant):
                literals.add(node.value)
    for path in sorted(PACKAGE_DIRECTORY.glob("report/templates/*.html")):
        for call in Environment().parse(path.read_text("utf-8")).find_all(nodes.Call):
            if getattr(call.node, "name", "") == "translate" and isinstance(call.args[0], nodes.Const):
                templates[call.args[0].value] = path.name
    return templates, literals


def test_every_template_has_a_translation(source_strings):
    templates, _ = source_strings
    assert len(templates) > 400
    assert {template: file_name for template, file_name in templates.items() if template not in CHINESE} == {}


def test_every_translation_is_used(source_strings):
    templates, literals = source_strings
    assert CHINESE.keys() - templates.keys() - literals - COMPUTED_KEYS == set()


def test_translations_have_the_fields_of_their_templates():
    assert [template for template, chinese in CHINESE.items() if get_fields(template) != get_fields(chinese)] == []


def test_findings_are_not_plain_strings():
    calls = [node for _, tree in parse_sources() for node in ast.walk(tree) if isinstance(node, ast.Call)]
    texts = [
        text for call in calls if get_function_name(call) in ("make_warning", "make_info") for text in call.args[1:]
    ]
    assert len(texts) > 50
    assert [ast.unparse(text) for text in texts if isinstance(text, ast.Constant | ast.JoinedStr)] == []
