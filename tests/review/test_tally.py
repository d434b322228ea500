import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import yearning as yn
from tests.review.helpers import saved
from yearning.analysis.intervals import rate_estimate
from yearning.analysis.review.origin import Origin
from yearning.analysis.review.reading import read_sheet
from yearning.analysis.review.sheet import Row, Sheet
from yearning.cli import main

ORIGIN = Origin("dev", 5_000, 5_000, "abc", stop=1_000, error=rate_estimate(0.1, 5_000))
ROWS = [
    {"id": 1_000 + n, "reviewed": "x", "notes": "", "dog": "x" * (n < 8), "great cat": "x" * (8 <= n < 51)}
    | {"blurry": "x" * (n >= 39), "origin": ORIGIN}
    for n in range(100)
]


def test_tags_overlap_and_each_bounds_what_it_can_win():
    result = yn.tally(saved(ROWS))
    assert result.counts == {"blurry": 61, "great cat": 43, "dog": 8}
    assert result.shares["dog"].bounds == pytest.approx(stats.binomtest(8, 100).proportion_ci())
    assert [ceiling.value for ceiling in result.ceilings.values()] == pytest.approx([0.061, 0.043, 0.008])
    assert [label.get_text() for label in result.plot().get_yticklabels()] == list(result.counts)


def test_five_percent_of_the_mistakes_lead_from_90_to_90_and_a_half():
    result = yn.tally(pd.DataFrame({"Image": range(100), "Dog": [1] * 5 + [0] * 95, "Comments": None}), error=0.1)
    assert 1 - (0.1 - result.ceilings["Dog"].value) == pytest.approx(0.905)


def test_a_ceiling_covers_the_truth():
    def covers(generator):
        error = rate_estimate(generator.binomial(600, 0.2) / 600, 600)
        ceiling = error * rate_estimate(generator.binomial(60, 0.3) / 60, 60)
        return ceiling.low <= 0.06 <= ceiling.high

    assert 0.95 <= np.mean([covers(np.random.default_rng(seed)) for seed in range(2_000)]) < 0.995


def with_marks(yes, no):
    return [row | {tag: yes if row[tag] else no for tag in ("dog", "great cat", "blurry")} for row in ROWS]


def as_text(change, **dialect):
    Path("tagged.csv").write_bytes(change(saved(ROWS, **dialect).read_text()).encode())
    return "tagged.csv"


SAVED = {
    "semicolons and a BOM": lambda: as_text(lambda text: "\ufeff" + text, delimiter=";"),
    "tabs": lambda: saved(ROWS, delimiter="\t"),
    "a title and empty rows": lambda: as_text(lambda text: "Tags, May\n,,\n" + text.replace("\n1010", "\n\n,,,\n1010")),
    "totals": lambda: as_text(lambda text: text + "Total,100,,8,43,61,\n,,,8%,43%,61%,\n"),
    "capitals": lambda: as_text(lambda text: text.replace("id,reviewed", " ID ,Reviewed").replace(",x", ",X")),
    "reordered": lambda: saved([dict(reversed(row.items())) for row in ROWS[::-1]]),
    "ids as numbers": lambda: saved([row | {"id": f"{row['id']:,}.00"} for row in ROWS]),
    "ones": lambda: saved(with_marks(1, 0)),
    "yes": lambda: saved(with_marks("Yes ", "no")),
    "checkboxes": lambda: saved(with_marks("TRUE", "FALSE")),
    "pandas": lambda: pd.read_csv(saved(with_marks(1, ""))),
}


@pytest.mark.parametrize("sheet", SAVED.values(), ids=SAVED)
def test_a_sheet_as_people_save_it(sheet):
    assert str(yn.tally(sheet())) == str(yn.tally(saved(ROWS, "clean.csv")))


def test_rows_not_yet_looked_at_are_left_out():
    blank = {"reviewed": "", "dog": "", "great cat": "FALSE", "blurry": ""}
    rows = [*ROWS[:8], ROWS[8] | blank | {"notes": "odd"}, ROWS[9] | blank | {"reviewed": "x"}]
    result = yn.tally(saved(rows + [row | blank for row in ROWS[10:]]))
    assert (result.reviewed, result.untagged, result.shares["dog"].value) == (10, 2, 0.8)
    assert "not looked at: 90" in str(result)


def test_carried_rows_stand_only_for_their_own_kind():
    rows = [{"id": n, "status": "still wrong" if n < 20 else "new", "dog": "x" * (n < 20)} for n in range(100)]
    share = yn.tally(saved(rows)).shares["dog"]
    assert share.low < 0.2 < share.high == 1
    rows[50:60] = [row | {"reviewed": "x"} for row in rows[50:60]]
    assert yn.tally(saved([*rows, {"id": 999, "status": "fixed", "dog": "x"}])).shares["dog"].value == pytest.approx(
        0.2
    )


def test_zeros_are_a_look_in_the_second_round_too():
    old = [{"id": f"sum-{n}.png", "status": "still wrong", "reviewed": "x", "dog": "x"} for n in range(2)]
    new = [{"id": f"#{n}", "status": "new", "reviewed": "", "dog": 0} for n in range(8)]
    assert yn.tally(saved(old + new)).shares["dog"].value == 0.2


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.text("=+-@'\"1a,;\n <é", min_size=1).map(str.strip).filter(bool))
def test_any_text_survives_the_sheet_and_is_no_formula(text):
    row = Row(0, {"input": text}, is_reviewed=True, notes=text, number=2)
    Path("sheet.csv").write_bytes(Sheet((row,), (), ORIGIN).to_text().encode())
    assert read_sheet("sheet.csv").rows == (row,)
    cell = pd.read_csv("sheet.csv", dtype=str, keep_default_na=False).notes[0]
    assert cell[0] not in "=+@-" or float(cell) <= 0


def changed(place, **cells):
    return lambda: saved([row | cells if n == place else row for n, row in enumerate(ROWS)])


@pytest.mark.parametrize(
    ("sheet", "message"),
    [
        (changed(3, dog="maybe"), "row 5, column 'dog': 'maybe' is not a mark"),
        (changed(3, id=1_000), "rows 2 and 5 both have `id` 1000"),
        (changed(3, id=""), "row 5, has no `id`"),
        (changed(3, origin=str(ORIGIN).replace("abc", "def")), "rows 2 and 5 differ in `origin`"),
        (changed(3, origin="yearning=1"), "row 5: `origin` has been edited"),
        (changed(0, origin="yearning=2"), "Upgrade yearning"),
        (lambda: saved([{"a": 1, "b": 2}]), "no row of column names"),
        (lambda: saved([{"id": 1, "dog": ""}]), "press 'Save sheet'"),
        (lambda: Path("a.csv").write_bytes("id,é".encode("cp1252")) and "a.csv", "CSV UTF-8"),
        (lambda: "nowhere.csv", "no sheet at nowhere.csv"),
    ],
)
def test_bad_sheets_are_named_on_the_command_line(sheet, message):
    with pytest.raises(SystemExit, match=message):
        main(["tally", str(sheet())])


def test_the_command_line(capsys):
    main(["tally", str(saved(ROWS))])
    assert capsys.readouterr().out.strip() == str(yn.tally("tagged.csv"))
    main(["tally", "tagged.csv", "--json", "--error", "0.2"])
    assert json.loads(capsys.readouterr().out)["ceilings"]["dog"]["value"] == pytest.approx(0.016)
