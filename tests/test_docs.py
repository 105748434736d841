import re
import runpy
from pathlib import Path

import pytest
import yaml

import dac
from dac.cli.main import main
from dac.config.agents import AgentSettings, Linear
from dac.serialization import flatten_keys
from tests.support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SETTINGS_BY_PAGE = {
    "settings.md": {},
    "algorithms/dac.md": {"agent": "dac"},
    "algorithms/sac.md": {"algo": "sac", "exploration": "repeat"},
    "algorithms/oc.md": {"agent": "oc"},
    "algorithms/ppoc.md": {"agent": "ppoc"},
    "algorithms/eigenoptions.md": {"intrinsic": "eigen"},
    "algorithms/linear.md": {"agent": "linear_oc", "env": "four_rooms"},
}


def read_documented_defaults(page):
    """Return the defaults in the rows of the form | `key`, `key` | `default`, `default` | meaning |."""
    defaults = {}
    for table in re.findall(r"\| Key \| Default \|.*\n\|-.*\n((?:\|.*\n)+)", (ROOT / "docs" / page).read_text()):
        for row in table.splitlines():
            keys, values = (re.findall("`(.*?)`", cell) for cell in row.split("|")[1:3])
            defaults |= dict(zip(keys, map(yaml.safe_load, values), strict=True))
    return defaults


@pytest.mark.parametrize("page", SETTINGS_BY_PAGE)
def test_documented_defaults_match_the_code(page):
    settings, documented = dac.Config(**SETTINGS_BY_PAGE[page]).to_dict(), read_documented_defaults(page)
    values = settings | flatten_keys(settings) | {f"agent.{key}": value for key, value in settings["agent"].items()}
    assert documented and documented == {key: values[key] for key in documented}


def test_every_setting_has_a_documented_default():
    documented = {key for page in SETTINGS_BY_PAGE for key in read_documented_defaults(page)}
    keys = set(flatten_keys(dac.Config(intrinsic="eigen").to_dict()))
    keys |= set(flatten_keys(dac.Config(algo="sac", exploration="repeat").to_dict()))
    for name, agent in AgentSettings.registry.items():
        keys |= set(
            flatten_keys(dac.Config(agent=name, **{"env": "pinball"} if issubclass(agent, Linear) else {}).to_dict())
        )
    assert [key for key in keys - documented if not re.search(r"\.(name|high\..*)$", key)] == []


def test_documented_off_policy_eigen_defaults_match_the_code():
    on_policy, off_policy = (dac.Config(algo=algo, intrinsic="eigen").to_dict()["intrinsic"] for algo in ("ppo", "sac"))
    page = (ROOT / "docs/algorithms/eigenoptions.md").read_text()
    documented = {k: yaml.safe_load(v) for k, v in re.findall(r"\| `intrinsic\.(\w+)` \| `.*?` \| `(.*?)` \|", page)}
    assert documented == {key: value for key, value in off_policy.items() if value != on_policy[key]}


def test_documented_a2c_defaults_match_the_code():
    ppo, a2c = dac.PPO().to_dict(), dac.A2C().to_dict()
    documented = dict(re.findall(r"`algo\.(\w+)=(.*?)`", (ROOT / "docs/algorithms/flat.md").read_text()))
    differences = {key: value for key, value in a2c.items() if key != "name" and value != ppo[key]}
    assert {key: yaml.safe_load(value) for key, value in documented.items()} == differences


def test_api_reference_is_current():
    format_reference = runpy.run_path(str(ROOT / "scripts/write_api_reference.py"))["format_reference"]
    assert (ROOT / "docs/api.md").read_text() == format_reference(), "run scripts/write_api_reference.py"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        linked = page.parent / target if target else page
        assert linked.exists()
        if heading:
            headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_python_examples_run():
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL))
    namespace = {"__name__": __name__}
    exec(re.sub(r"steps=[\d_]+", "steps=1", code), namespace)
    assert namespace["run"].status == "finished" and namespace["values"].shape == (10, 4)


def test_tutorial_runs(monkeypatch, tmp_path):
    def read_blocks(language):
        return "".join(re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL))

    monkeypatch.setattr("dac.cli.sweep.Launcher.run_jobs", lambda _, configs: [dac.train(c).status for c in configs])
    monkeypatch.syspath_prepend(tmp_path)
    Path("wire.py").write_text(read_blocks("python"))
    Path("conf/experiment").mkdir(parents=True)
    Path("conf/experiment/wire.yaml").write_text(read_blocks("yaml"))
    for command in read_blocks("sh").splitlines():
        small = command.replace("seed=0,1,2", "seed=0 steps=256 num_envs=1 eval.episodes=1 log.figure_every=null")
        main([str(next(Path().glob(word))) if "*" in word else word for word in small.split()[1:]])
    for path in "report/curves_eval_success.pdf", "report/evaluation.tex", "pictures/inspection.pdf", "wire.pt2":
        assert Path(path).stat().st_size
