"""What keeps a tuned Whisper good on long recordings: timestamps, concatenated clips and previous text."""

import numpy as np
import pytest
import soundfile
from whispers import make_task, timestamped_folder

from frostline.core import Shard, read_weights
from frostline.recipes.asr.demos import smoke
from frostline.recipes.asr.whisper.long_form import parse

from clips import manifest, tone
from commands import lines
from toy import assert_same


@pytest.fixture
def model(tmp_path):
    return timestamped_folder(tmp_path / "marked")


def recording(folder, held_out=()):
    """Segment n lasts 2 s, starts at 2.5 n, and has the level (n + 1) / 100; the gaps have -0.01."""
    samples = np.full(16000 * 150, -0.01, np.float32)
    rows = {"train": [], "valid": []}
    for number in range(60):
        samples[number * 40000 :][:32000] = (number + 1) / 100
        row = {"audio_filepath": "long.wav", "offset": 2.5 * number, "duration": 2, "text": str(number)}
        rows["valid" if number in held_out else "train"].append(row)
    soundfile.write(folder / "long.wav", samples, 16000, "FLOAT")
    return {split: str(manifest(folder / f"{split}.jsonl", *rows[split])) for split in rows}


def test_each_mark_is_where_its_clip_lies_and_segments_keep_their_neighbours(model, tmp_path):
    task = make_task(model, "merged", data=recording(tmp_path, held_out=[30, 59]))
    text, cut = task.network.text, 0
    for seed in range(20):
        samples, target = task.network.batcher.concatenator.window(str(seed), with_timestamps=True, with_context=True)
        spans, is_finished = parse(target.tokens[:-1], text)
        cut += not is_finished
        numbers = [int(text.decode(words)) for _, _, words in spans]
        assert len(samples) <= 30 * 16000
        assert not np.isin(samples.round(2), np.float32([0.31, 0.6])).any()
        for number, (start, end, _) in zip(numbers, spans, strict=True):
            assert end - start == pytest.approx(2, abs=0.021)
            assert np.allclose(samples[round(start * 16000) + 200 : round(end * 16000) - 200], (number + 1) / 100)
        for place, number in enumerate(numbers[:-1]):
            if number not in (29, 58):
                gap = spans[place][1], spans[place + 1][0]
                assert (numbers[place + 1], gap[1] - gap[0]) == (number + 1, pytest.approx(0.5, abs=0.021))
                assert samples[round(sum(gap) * 8000)] == np.float32(-0.01)
        last_before = int(text.decode(parse(target.context, text)[0][-1][2]))
        assert last_before in (numbers[0] - 1, 29, 58)
    assert 0 < cut < 20


def test_an_epoch_has_each_kind_of_lesson_and_no_loss_on_previous_text(model):
    task = make_task(model, "merged")
    batches = [batch for epoch in range(3) for batch in task.batches("train", Shard(), epoch, 0)]
    long_window = [batch.long_window for batch in batches if batch.long_window]
    kinds = {(batch.targets[0].with_timestamps, bool(batch.targets[0].context)) for batch in long_window}
    assert {with_timestamps for with_timestamps, _ in kinds} == {context for _, context in kinds} == {True, False}
    assert len({tuple(batch.targets[0].tokens) for batch in long_window}) == len(long_window) == 9
    assert 0.1 < np.mean([target.with_timestamps for batch in batches for target in batch.targets]) < 0.5
    for batch in long_window:
        assert task.loss(batch)[1] == len(batch.targets[0].tokens)
    assert not any(
        batch.long_window or any(target.with_timestamps for target in batch.targets)
        for batch in task.batches("valid", Shard(), 0, 0)
    )


def test_a_transcript_at_the_limit_fits_in_a_joined_window(model, tmp_path):
    tone(tmp_path / "a.wav")
    rows = str(manifest(tmp_path / "a.jsonl", ("a.wav", "do " * 444)))
    task = make_task(model, "merged", data={"train": rows, "valid": str(smoke.corpus() / "valid.jsonl")})
    for epoch in range(3):
        (batch,) = task.batches("train", Shard(), epoch, 0)
        assert task.loss(batch)[1] == 2 * 445


def test_ranks_share_out_the_same_lessons(model):
    task = make_task(model, "merged")

    def targets(shard):
        return [
            (batch.targets, batch.long_window and batch.long_window.targets)
            for batch in task.batches("train", shard, 1, 0)
        ]

    whole = targets(Shard())
    assert [targets(Shard(rank, 2)) for rank in (0, 1)] == [whole[0::2], whole[1::2]]


def test_a_resume_is_exact(train, model):
    settings = [f"model.name={model}", "data=smoke", "+freeze=encoder", "trainer.epochs=2", "optim.lr=1e-2"]
    assert "3 windows of concatenated clips an epoch, with timestamp" in train(*settings, "hydra.run.dir=whole").out
    train(*settings, "trainer.stop_at=2", "hydra.run.dir=run")
    train("resume=run")
    assert_same(read_weights("run"), read_weights("whole"))
    assert lines("run/metrics.jsonl") == lines("whole/metrics.jsonl")
