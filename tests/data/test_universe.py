import numpy as np
import pytest

from hrpm_jax.config import DataSettings
from hrpm_jax.data.account import sentences
from hrpm_jax.data.dataset import assemble
from hrpm_jax.data.universe import read_groups, read_spells, slots_of
from hrpm_jax.errors import DataError
from tests.builders import flat_bars

BARS = flat_bars(np.full((10, 3), 10.0))  # weekdays from 2020-01-06 to 2020-01-17


@pytest.fixture
def dataset(tmp_path):
    def dataset(spells, groups=None):
        (tmp_path / "spells.csv").write_text(spells)
        (tmp_path / "groups.csv").write_text(groups or "")
        listed = groups and read_groups(tmp_path / "groups.csv", DataSettings())
        return assemble(BARS, spells=read_spells(tmp_path / "spells.csv", DataSettings()), groups=listed)

    return dataset


@pytest.mark.parametrize(
    "text",
    [
        "symbol,start,end\nS00,2019-01-01,2020-01-08\nS01,2020-01-11,\nS00,2020-01-16,\nGONE,2019-01-01,\n",
        "Members\n\nTicker;From;Thru\ns00;01.01.2019;08.01.2020\nS01 ;11.01.2020;NaT\n;;\n"
        "S00;16.01.2020;\nGONE;01.01.2019;\n",
    ],
)
def test_a_spell_has_both_of_its_ends_and_what_does_not_meet_the_bars_is_said(dataset, text):
    own = dataset(text)
    assert ["".join(map(str, row)) for row in own.member.T.astype(int)] == ["1110000011", "0000011111", "0" * 10]
    said = " ".join(sentences(own.notes))
    assert "survivorship bias: 1 (GONE)" in said and "never bought: 1 (S02)" in said


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("S00,2020-01-08,2020-01-07", "S00 ends on 2020-01-07, before its start"),
        ("S00,,2020-01-07", "S00 has no start"),
        (",2020-01-07,", "no symbol"),
        ("S00.US,2020-01-07,", "near spelling of the bars' S00"),
        ("S00,2021-01-07,", "no member has a bar"),
        ("S00,01/02/2020,03/04/2020", "date.order"),
    ],
)
def test_spells_that_cannot_be_right_are_refused(dataset, rows, cause):
    with pytest.raises(DataError, match=cause):
        dataset(f"symbol,start,end\n{rows}\n")


def test_every_member_needs_one_group(dataset):
    spells = "symbol,start,end\nS00,2019-01-01,\nS01,2019-01-01,\n"
    assert dataset(spells, "ticker,Sector\nS00,Oil\nS01,oil\n").groups == ("Oil", "Oil", "")
    with pytest.raises(DataError, match="S01: not in the table of groups"):
        dataset(spells, "symbol,group\nS00,Oil\n")
    with pytest.raises(DataError, match="S00 in both"):
        dataset(spells, "symbol,group\nS00,Oil\nS00,Tech\nS01,\n")


def test_a_member_keeps_one_slot_and_there_are_no_more_slots_than_members_at_once():
    rng = np.random.default_rng(0)
    starts = rng.integers(-50, 300, 200)
    member = (np.arange(300)[:, None] >= starts) & (np.arange(300)[:, None] < starts + rng.integers(1, 60, 200))
    slots = slots_of(member)
    held = np.take_along_axis(member, slots, axis=1)
    assert slots.shape[1] == member.sum(axis=1).max() < 40
    assert (held.sum(axis=1) == member.sum(axis=1)).all() and all(len(set(row)) == len(row) for row in slots)
    stays = np.take_along_axis(member[1:], slots[:-1], axis=1) & held[:-1]
    assert (slots[1:] == slots[:-1])[stays].all()
