"""Pretrain, fine-tune frozen, sweep over averages and report: each a real command in a process of its own."""

import shlex

from frostline.core import read_weights

from commands import ROOT, SMALL_CONFORMER, TRAIN, results
from forked import run_forked
from toy import changed
from wandb_files import offline_runs


def test_the_whole_chain(tmp_path):
    def run(*arguments):
        return run_forked(*arguments, cwd=tmp_path)

    data = ["data=smoke", "data.batch_size=4", "trainer.epochs=6"]
    run(TRAIN, "+experiment=asr/pretrain", *data, *SMALL_CONFORMER, "schedule.warmup=5", "hydra.run.dir=base")
    run(TRAIN, "+experiment=asr/finetune", *data, "init=base", "+freeze=encoder", "hydra.run.dir=tuned")

    def times():
        """W&B's service may still be closing its log."""
        return {file: file.stat().st_mtime_ns for file in (tmp_path / "tuned").rglob("*") if "wandb" not in file.parts}

    before = times()
    out = run(ROOT / "recipes/asr/average.py", "run=tuned", "+experiment=average/sweep").out
    assert times() == before

    (sweep,) = tmp_path.glob("multirun/*/*")
    winner = tmp_path / out.partition("Best on valid: ")[2].splitlines()[0]
    scores = [results(job)["after"]["valid"]["wer"] for job in sorted(sweep.glob("[0-9]"))]
    best = next(results(run) for run in winner.parents if (run / "results.json").exists())
    assert best["after"]["valid"]["wer"] == min(*scores, results(tmp_path / "tuned")["after"]["valid"]["wer"])
    assert changed(read_weights(tmp_path / "base"), read_weights(winner)) == {"head.weight", "head.bias"}
    runs = offline_runs(sweep)
    assert [run.summary["after/valid/wer"] for run in runs[:-1]] == scores
    assert len({run.group for run in runs} - {""}) == 1

    run(*shlex.split(out.partition("Next: ")[2])[1:])
    assert "Score against k" in (sweep / "report.html").read_text()
