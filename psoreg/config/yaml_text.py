"""YAML parsing with scalar rules close to YAML 1.2, and limits on size and depth."""

import re
from typing import Any

import yaml

from psoreg.errors import ConfigError

MAX_CONFIG_BYTES = 1_000_000
MAX_NESTING_DEPTH = 20
MAX_VALUE_COUNT = 50_000  # with every alias expanded

# YAML 1.1 reads 1e-3 as text, the column NO as false, and batch 010 as 8. These rules are close to YAML 1.2.
_SCALAR_PATTERNS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9]*(_[0-9]{3})*)",
    "float": r"[-+]?(([0-9]+\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+|\.inf)|\.nan",
    "merge": r"<<",
}
_QUOTED_PATH = re.compile(r'"([A-Za-z]:\\[^"]*|[^"]*\.[A-Za-z]{3,4})"')
_INTENTIONAL_ESCAPE = re.compile(r"\\(\\|x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})")


class _FloatWithText(float):
    """A float that keeps its source text, since 1.10 may be a label."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text


class _Loader(yaml.SafeLoader):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.depth = self.value_count = 0
        self.value_count_by_node_id: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.peek_event().start_mark
        is_alias = self.check_event(yaml.AliasEvent)
        initial_value_count = self.value_count
        self.depth += 1
        if self.depth > MAX_NESTING_DEPTH:
            raise yaml.MarkedYAMLError(
                problem=f"it is nested past the limit of {MAX_NESTING_DEPTH} levels", problem_mark=mark
            )
        node = super().compose_node(parent, index)
        self.depth -= 1
        # A recursive alias has no count yet, and expands without end.
        self.value_count += self.value_count_by_node_id.get(id(node), MAX_VALUE_COUNT) if is_alias else 1
        self.value_count_by_node_id.setdefault(id(node), self.value_count - initial_value_count)
        if self.value_count > MAX_VALUE_COUNT:
            problem = f"with its aliases written out, it passes the limit of {MAX_VALUE_COUNT:,} values"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen_keys:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen_keys.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes any text that either version of YAML would read as something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Loader.add_constructor(
    "tag:yaml.org,2002:float", lambda _, node: _FloatWithText(re.sub(r"\.(?=inf|nan)", "", node.value))
)
_Dumper.add_representer(_FloatWithText, _Dumper.represent_float)
_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in _SCALAR_PATTERNS.items():
    for _yaml_class in (_Loader, _Dumper):
        _yaml_class.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def parse_yaml(text: str, source_name: str) -> Any:
    for line_number, line in enumerate(text.split("\n"), 1):
        if '"' not in line or line.lstrip()[0] == "#":
            continue
        for path in _QUOTED_PATH.findall(line.partition(" #")[0]):
            if "\\" in _INTENTIONAL_ESCAPE.sub("", path):
                raise ConfigError(
                    f"{source_name}, line {line_number}: between double quotes, YAML takes a backslash for the start "
                    f"of a code such as \\t. Write the path with single quotes, '{path[:200]}', or with / for each "
                    "backslash."
                )
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line_suffix = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise ConfigError(f"{source_name}{line_suffix}: {error.problem}. Correct the YAML there.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ConfigError(f"{source_name} is not YAML: {str(error).splitlines()[0][:100]}.") from None


def dump_yaml(tree: Any) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)


def dump_inline_yaml(value: Any) -> str:
    """Return `value` as single-line YAML, for use after a key."""
    return yaml.dump(
        [value], Dumper=_Dumper, allow_unicode=True, default_flow_style=True, sort_keys=False, width=MAX_CONFIG_BYTES
    )[1:-2]
