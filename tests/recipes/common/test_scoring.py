"""The bootstrap, and loops."""

import numpy as np
import pytest

from frostline.recipes.common.run.comparing import compare, paired
from frostline.recipes.common.scoring import Metric, spread
from frostline.recipes.common.text.loops import is_looping


class Mean(Metric):
    name = "mean"
    higher_is_better = True

    def totals(self, rows):
        return {"sum": sum(row["hypothesis"] for row in rows), "count": len(rows)}

    def scores(self, totals):
        return {"mean": totals["sum"] / totals["count"]}


MEAN = Mean()


def clips(rng, field, groups, each):
    """Scores around 0, half of whose variance is their group's."""
    return [
        {"id": (group, n), "reference": 0, "hypothesis": shared + rng.normal(), field: group}
        for group, shared in enumerate(rng.normal(size=groups))
        for n in range(each)
    ]


@pytest.mark.parametrize(("field", "groups", "each"), [("speaker", 8, 20), ("recording", 8, 20), ("other", 8, 1)])
def test_the_interval_holds_the_truth_about_19_times_in_20(monkeypatch, field, groups, each):
    monkeypatch.setattr("frostline.recipes.common.scoring.RESAMPLES", 300)
    rng = np.random.default_rng(0)
    found = [spread(MEAN, clips(rng, field, groups, each)) for _ in range(200)]
    assert 0.9 <= np.mean([own["low"] < 0 < own["high"] for own in found]) <= 0.99


@pytest.mark.parametrize(
    ("speakers", "recordings", "unit", "units"),
    [(5, 20, "speakers", 5), (2, 20, "recordings", 20), (2, 4, "examples", 40)],
)
def test_the_coarsest_unit_of_which_there_are_enough_is_resampled(speakers, recordings, unit, units):
    rows = [{"reference": 0, "hypothesis": n, "speaker": n % speakers, "recording": n % recordings} for n in range(40)]
    assert spread(MEAN, rows).items() >= {"unit": unit, "units": units}.items()


def test_a_gain_on_one_speaker_is_no_verdict_though_only_one_side_names_speakers():
    plain = [{"id": n, "reference": 0, "hypothesis": 0} for n in range(200)]
    gained = [row | {"hypothesis": int(row["id"] % 10 == 0)} for row in plain]
    named = [row | {"speaker": row["id"] % 10} for row in gained]
    assert [compare(MEAN, paired(plain, side)).better for side in (gained, named)] == ["b", None]


def test_a_few_examples_give_no_verdict():
    a, b = ([{"id": n, "reference": 0, "hypothesis": value} for n in range(3)] for value in (0, 1))
    assert compare(MEAN, paired(a, b)).better is None


@pytest.mark.parametrize(
    ("reference", "hypothesis", "loops"),
    [
        ("Merci.", "Merci" + " de la" * 100 + " de", True),
        ("x", "Thank you for watching this video. " * 3, True),
        ("Ein Hund läuft.", "Ein " + "Hund und ein " * 6 + "Ball.", True),
        ("はい", "ありがとう" * 30, True),
        ("five", "5" + "0" * 200, True),
        ("no no no", "No, " * 100, True),
        ("no " * 20, "No, " * 21, False),
        ("0 0 0 0 0 0", "zero zero zero zero zero zero", False),
        ("I think so", "I I I I think, I think so", False),
        (
            "short",
            "A long text that has nothing to do with its reference, and has nothing to say twice in a row.",
            False,
        ),
        (1, 2, False),
    ],
)
def test_a_loop_is_known_by_its_text(reference, hypothesis, loops):
    assert is_looping({"reference": reference, "hypothesis": hypothesis}) == loops
