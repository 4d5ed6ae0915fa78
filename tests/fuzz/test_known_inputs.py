import pytest

from fuzz import targets


@pytest.mark.parametrize("name", targets.NAMES)
def test_every_seed_and_finding_passes(name):
    for label, data in targets.known_inputs(name).items():
        try:
            targets.load(name).check(data)
        except Exception as error:
            error.add_note(f"The input is {label}: {data!r}")
            raise


@pytest.mark.parametrize("name", ["client", "route", "datagram"])
def test_the_seeds_get_messages_to_everyone_in_plays_that_are_compared(name):
    target = targets.load(name)
    plays = [play for play in map(target.check, target.SEEDS) if play.is_repeatable]
    for place in range(len(target.ROLES)):
        assert any(play.transcripts[place].messages for play in plays)


def test_the_user_of_each_jwt_seed_logs_in():
    target = targets.load("jwt")
    assert all(map(target.check, target.SEEDS))


def test_each_hlog_seed_is_imported():
    target = targets.load("hlog")
    assert list(map(target.check, target.SEEDS)) == [2, 1, 1]
