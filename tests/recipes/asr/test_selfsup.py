import random
import shutil
from pathlib import Path

import pytest

from frostline.core import read_weights
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.formats.manifest import Limits, read_manifest
from frostline.recipes.asr.selfsup.bestrq import draw_mask

from clips import manifest, tone, write
from commands import SMALL_CONFORMER, lines, results
from toy import assert_same

SELFSUP = ["+experiment=asr/selfsup", *SMALL_CONFORMER, "data.batch_size=8", "schedule.warmup=2", "selfsup.codebook=32"]


def test_it_learns_resumes_exactly_and_its_encoder_is_fine_tuned(train, script):
    shutil.copytree(smoke.corpus(), "audio", ignore=shutil.ignore_patterns("*.jsonl"))
    settings = [*SELFSUP, "data.train=audio", "trainer.epochs=4", "data.valid_fraction=0.2"]
    train(*settings, "hydra.run.dir=whole")
    train(*settings, "trainer.stop_at=5", "hydra.run.dir=run")
    train("resume=run")
    assert_same(read_weights("run"), read_weights("whole"))
    losses = [row["train/loss"] for row in lines("run/metrics.jsonl")]
    assert max(losses[-4:]) < losses[0]
    assert set(results("run")["after"]["valid"]) == {"loss", "accuracy", "codebook_used"}
    assert "cannot write yet" in script("asr/transcribe", "run=run", "audio=audio/test-0.wav", status=1).err

    done = train(
        "+experiment=asr/finetune",
        "init=run",
        "data=smoke",
        "+freeze=encoder",
        "trainer.epochs=1",
        "hydra.run.dir=tuned",
    )
    assert "The head is new" in done.err
    assert "warning" not in done.err
    ours, theirs = ({k: v for k, v in read_weights(run).items() if k.startswith("encoder")} for run in ("tuned", "run"))
    assert_same(ours, theirs)


def test_a_long_recording_is_cut_and_no_text_is_needed(tmp_path):
    tone(tmp_path / "long.wav", 25)
    lists = [write(tmp_path / "list.csv", "path\nlong.wav"), write(tmp_path / "kaldi/wav.scp", "a ../long.wav").parent]
    for source in (tmp_path / "long.wav", manifest(tmp_path / "rows.jsonl", {"audio_filepath": "long.wav"}), *lists):
        clips = [example.clip for example in read_manifest(Path(source), Limits(10, len, needs_text=False)).examples]
        assert (len(clips), sum(clip.frames for clip in clips), clips[1].start) == (3, 400_000, clips[0].frames)


@pytest.mark.parametrize("states", [5, 8, 17, 250])
def test_any_clip_has_some_of_its_speech_masked_and_some_not(states):
    for seed in range(20):
        mask = draw_mask(states, 2, 5, 0.4, random.Random(seed))
        assert not (mask[:2].any() or mask[-2:].any())
        assert 0 < mask.sum() <= max(0.6 * (states - 4), 1)
