import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monitor.core import limits
from monitor.features.templates.census import Census
from monitor.features.templates.masks import Masker
from monitor.features.templates.templates import Templates
from monitor.formats.logs.messages import gist
from tests.features.logs import word

NAMES = ["alice", "bob", "carol", "dave", "erin"]


def gists(*messages):
    return pl.select(gist(pl.lit(pl.Series(messages, dtype=pl.String)))).to_series()


def templates(*messages):
    census = Census()
    return census.templates(census.add(gists(*messages))).to_list()


@pytest.mark.parametrize(
    ("message", "template"),
    [
        ("Accepted key from 192.0.2.7 port 50122", "Accepted key from <*> port <*>"),
        ("job 7f3a9c12-0b1e-4d5f-a6c7-abcdefabcdef took 1.5 ms.", "job <*> took <*>."),
        ("freed 12 KB at Mon Jan  4 10:00:01 UTC 2021", "freed <*> at <*>"),
        ("cannot open /srv/app/cache or C:\\Temp\\app", "cannot open <*> or <*>"),
        ("GET https://example.org/a?b=c from mail.example.org", "GET <*> from <*>"),
        ("mail for ann@example.org in notes.txt", "mail for <*> in <*>"),
        ('state=ready name="two words" cached true', "state=<*> name=<*> cached <*>"),
        ("[pool worker] closed for user ann [preauth]", "[<*>] closed for user <*> [preauth]"),
        ("\x1b[31mdisk full\x1b[0m\n  at some.frame", "disk full"),
        ("соединение закрыто через 5", "соединение закрыто через <*>"),
        ("login with password: swordfish", "login with password: <*>"),
        ("", ""),
        (None, None),
    ],
)
def test_what_varies_is_masked(message, template):
    assert templates(message, "another") == [template, "another"]


def test_word_varies_once_five_values_stand_in_its_place():
    messages = [f"Failed password for {name} from 10.0.0.1" for name in NAMES]
    assert len(set(templates(*messages[:4]))) == 4
    assert set(templates(*messages, "Failed password for 007 from 10.0.0.1")) == {"Failed password for <*> from <*>"}


def test_two_words_can_vary():
    messages = [f"moved the mailbox of {one} over to {word(i)}" for one in NAMES for i in range(5)]
    assert set(templates(*messages)) == {"moved the mailbox of <*> over to <*>"}


def test_short_messages_and_names_of_values_stay_apart():
    assert len(set(templates(*(f"service {state}" for state in NAMES)))) == 5
    assert len(set(templates(*(f"the sensor now reads {name}=4" for name in NAMES)))) == 5


def test_optional_values_and_the_program_do_not_split_a_template():
    assert len(set(templates("su[1]: sent 10 bytes", "cron[2]: sent 2048 bytes (2 KB)"))) == 1


def test_list_is_one_template_at_any_length():
    assert len(set(templates(*("assigned to " + "shard 1, " * length for length in (1, 2, 9))))) == 1


def test_later_message_matches_only_where_the_word_varied():
    known = Templates(pl.Series(["disk is full", *(f"backup for {name} is done" for name in NAMES)]))
    later = ["backup for zoe is done", "backup for is not done", "backup for zoe is lost", "disk is full <*>"]
    assert known.match(pl.Series(later)).tolist() == [1, -1, -1, 0]


def test_template_covers_more_variants_than_are_kept(monkeypatch):
    monkeypatch.setattr(limits, "TEMPLATES", 10)
    assert set(templates(*(f"looked up the name {word(i)}" for i in range(100)))) == {"looked up the name <*>"}


def test_id_is_the_same_in_every_release():
    assert Masker(()).mask(gists("took 5 ms")).ids.tolist() == [0x4CFE595]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.text(alphabet="ab Z019./=[]\"'\n\x00é<*>", max_size=30) | st.text(max_size=9), min_size=1, max_size=8)
)
def test_masked_text_depends_on_its_own_message_alone(messages):
    masker = Masker(())
    texts, _, index, _ = masker.mask(gists(*messages))
    assert texts[index].to_list() == [masker.mask(gists(message)).texts.item() for message in messages]
    assert None not in templates(*messages)
