from pathlib import Path

import pytest

import dac
from dac.cli import search
from dac.cli.main import main
from tests.support import ECHO, TINY_OVERRIDES

SPACE = ["algo.learning_rate=tag(log,interval(1e-5,1e-1))", "agent=dac,flat", "num_options=int(interval(2,3))"]
COMMAND = ["search", *SPACE, f"env={ECHO}", "steps=128", "seed=0,1", "log.progress=false", *TINY_OVERRIDES]


def test_killed_search_continues_to_the_same_best_trial(monkeypatch, capsys):
    main([*COMMAND, "out=whole", "--trials", "3", "--objective", "mean_return"])
    result = capsys.readouterr().out
    runs = [[dac.Run(f"whole/trial{trial}_seed{seed}") for seed in (0, 1)] for trial in range(3)]
    means = [sum(run.summary["tasks"][0]["mean_return"] for run in trial) / 2 for trial in runs]
    best = means.index(max(means))
    assert f"{max(means):.4g}, in trial {best}" in result
    assert f"learning_rate={runs[best][0].settings['algo']['learning_rate']}" in result

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(
            search, "train", lambda config: dac.train(config, lambda _: 1 / ("trial1" not in str(config.out)))
        )
        main([*COMMAND, "out=killed", "--trials", "3", "--objective", "mean_return"])
    main([*COMMAND, "out=killed", "--trials", "3", "--objective", "mean_return"])
    assert capsys.readouterr().out == result and len(list(Path("killed").glob("trial*"))) == 6
    with pytest.raises(SystemExit):
        main([*COMMAND, "out=killed"])
    assert "holds another search" in capsys.readouterr().err
