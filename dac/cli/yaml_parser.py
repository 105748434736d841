"""Parses users' YAML, with YAML 1.2's decimal numbers, size limits, and errors that name the line."""

import re
from typing import Any

import yaml

from dac.errors import UsageError

MAX_CHARACTERS, MAX_DEPTH, MAX_NODES = 1_000_000, 20, 100_000  # nodes are counted with aliases expanded
_TAG = "tag:yaml.org,2002:"


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads 010 as 8, 1:30 as 90, 1e3 as a string, and 2027-01-01 as a date."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        character: [
            (tag, pattern) for tag, pattern in resolvers if tag in (f"{_TAG}bool", f"{_TAG}null", f"{_TAG}merge")
        ]
        for character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, self.depth = self.peek_event().start_mark, self.depth + 1
        if self.depth > MAX_DEPTH:
            raise yaml.MarkedYAMLError(problem=f"values are nested more than {MAX_DEPTH} deep", problem_mark=mark)
        node = super().compose_node(parent, index)
        self.depth -= 1
        if isinstance(node, yaml.ScalarNode) and "\ufffd" in node.value:
            raise yaml.MarkedYAMLError(problem="this is not UTF-8 text; save the file as UTF-8", problem_mark=mark)
        return node

    def construct_integer(self, node: Any) -> int:
        text = node.value.replace("_", "")
        return int(text, 0 if re.search("[xob]", text) else 10)


_DIGITS = "[0-9][0-9_]*"
_Loader.add_implicit_resolver(
    f"{_TAG}int", re.compile(f"[-+]?({_DIGITS}|0x[0-9a-fA-F]+|0o[0-7]+|0b[01]+)$"), list("-+0123456789")
)
_Loader.add_implicit_resolver(
    f"{_TAG}float",
    re.compile(rf"[-+]?(({_DIGITS}(\.[0-9_]*)?|\.{_DIGITS})([eE][-+]?[0-9]+)?|\.(inf|Inf|INF|nan|NaN|NAN))$"),
    list("-+0123456789."),
)
_Loader.add_constructor(f"{_TAG}int", _Loader.construct_integer)


def parse_yaml(text: str, source: object) -> Any:
    """Return the document in `text`, in which U+FFFD marks a byte that was not UTF-8. Errors name `source`."""
    if len(text) > MAX_CHARACTERS:
        raise UsageError(f"{source} has more than {MAX_CHARACTERS:,} characters")
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return None
        _check_nodes(root)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        problem = "a tab is not allowed here; use spaces" if r"'\t'" in str(error.problem) else error.problem
        raise UsageError(f"{source}, line {mark.line + 1 if mark else 1}: {problem}") from None
    except yaml.reader.ReaderError as error:
        line_number = text.count("\n", 0, error.position) + 1
        raise UsageError(f"{source}, line {line_number}: this is not UTF-8 text; save the file as UTF-8") from None
    except ValueError as error:  # from an explicit tag, or an integer with too many digits
        raise UsageError(f"{source}: {str(error)[:100]}") from None


def _check_nodes(root: yaml.Node) -> None:
    """Reject duplicate keys, and aliases that expand beyond the limits."""
    stack, node_count = [(root, 1)], 0
    while stack:
        node, depth = stack.pop()
        node_count += 1
        if node_count > MAX_NODES or depth > MAX_DEPTH:
            problem = f"the document has more than {MAX_NODES:,} values or {MAX_DEPTH} levels"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
        if isinstance(node, yaml.SequenceNode):
            stack += [(child, depth + 1) for child in node.value]
        elif isinstance(node, yaml.MappingNode):
            keys = set()
            for key, value in node.value:
                if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                    if (key.tag, key.value) in keys:
                        raise yaml.MarkedYAMLError(problem=f"duplicate key {key.value!r}", problem_mark=key.start_mark)
                    keys.add((key.tag, key.value))
                stack += [(key, depth + 1), (value, depth + 1)]
