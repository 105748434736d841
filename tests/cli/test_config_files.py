from pathlib import Path

import pytest

import dac
from dac.cli.compose import Composer

CLEAN = "# @package _global_\nenv: four_rooms\nseed: 10\nalgo:\n  learning_rate: 0.001\nnetwork:\n  layer_norm: false\n"


def load_experiment(content, *overrides):
    Path("conf/experiment").mkdir(parents=True, exist_ok=True)
    Path("conf/experiment/mine.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return Composer("conf").build_config(["experiment=mine", *overrides]).to_dict()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        f"# {'A long comment. ' * 100}\n\n{CLEAN}",
        f"---\n{CLEAN}...\n",
        CLEAN.replace("_global_", "_global_  # at the top level"),
        f"{CLEAN}# résumé\n".encode("cp1252"),
        f"{CLEAN}agent:\nenv_kwargs:\n",
        f"{CLEAN}agent: dac\n",
        CLEAN.replace("10", "010"),
        CLEAN.replace("0.001", "1e-3").replace("false", "no"),
    ],
)
def test_file_as_saved_by_an_editor_equals_clean_file(content):
    assert load_experiment(content, "++agent.max_share=1") == load_experiment(CLEAN, "++agent.max_share=1")


ALIAS_BOMB = "a0: &a0 [1,1,1,1,1,1,1,1,1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("  learning", "\tlearning"), "mine.yaml, line 5: a tab is not allowed"),
        (f"{CLEAN}seed: 3\n", "mine.yaml, line 8: duplicate key 'seed'"),
        (f"{CLEAN}out: résumé\n".encode("cp1252"), "mine.yaml, line 8: this is not UTF-8"),
        (CLEAN.encode("utf-16"), "mine.yaml, line 1: this is not UTF-8"),
        (f"{CLEAN}steps: yes\n", "steps=True is not valid: it should be a number"),
        (f"{CLEAN}steps: 1:30\n", "steps='1:30' is not valid"),
        (f"{CLEAN}agent: DAC\n", "the closest is 'dac'"),
        (f"{CLEAN}env_kwargs: {'[' * 200}{']' * 200}\n", "line 8: values are nested more than 20 deep"),
        (CLEAN + ALIAS_BOMB, "more than 100,000 values"),
        (f"{CLEAN}a: &a [*a]\n", "20 levels"),
        (f"{CLEAN}out: [a\n", "mine.yaml, line 9: expected"),
        ("seed: 1\n", "mine.yaml must start with the line '# @package _global_'"),
        ("# @package _global_\n- seed\n", "must contain `key: value` lines"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_invalid_file_error_names_cause(content, message):
    with pytest.raises(dac.DacError, match=message) as error_info:
        load_experiment(content)
    assert len(str(error_info.value).splitlines()) == 1
