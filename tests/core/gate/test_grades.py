"""What grades add up to, and who is asked next, at the edges."""

from safetygate import Grade
from safetygate.core.grades import combine, is_split, judges_to_ask
from tests.core.gate.handmade import client


def test_grades_are_split_from_a_difference_of_a_half():
    assert is_split([0.7, 0.2])
    assert is_split([0.5 - 1e-9, 0])
    assert not is_split([0.5 - 1e-8, 0])


def test_no_grade_leaves_the_bounds_wide_open():
    assert combine([Grade(judge="a")], tiebreak=False) == (None, (0, 1))


def test_a_missing_seat_costs_its_share_of_one_vote():
    seats = [("a", "a", 1), ("b", "a", None), ("c", "c", 0.25)]
    grades = [Grade(judge=name, voter=voter, score=score) for name, voter, score in seats]
    # Half a vote of 1 and a whole one of 0.25 are in, of two votes.
    assert combine(grades, tiebreak=False) == (0.75 / 1.5, (0.75 / 2, 1.25 / 2))


def test_a_stand_by_is_asked_again_only_if_it_gave_no_grade():
    panel, lost = [client("a"), client("s", role="standby")], Grade(judge="a")
    failed = Grade(judge="s", role="standby")
    assert judges_to_ask([lost, failed], panel, tried=["a"]) == ["s"]
    abstained = Grade(judge="s", role="standby", abstained=True)
    assert judges_to_ask([lost, abstained], panel, tried=["a"]) == []
