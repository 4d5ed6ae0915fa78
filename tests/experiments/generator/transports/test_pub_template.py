import itertools

import pytest

from subduct_experiments.generator.transports.stream import PubTemplate

FIRST = b"bench.0000000"


def spelled_out(first, count, subjects, every):
    for number in range(first, first + count):
        yield b"PUB bench.%07d 8\r\n%b\r\n" % (number % subjects, number.to_bytes(8, "little"))
        if every and number % every == 0:
            yield b"SUB bench.%07d 1\r\nUNSUB 1\r\n" % (number // every % subjects)


@pytest.mark.parametrize("confirmed", [False, True])
@pytest.mark.parametrize("every", [None, 1, 3, 7, 8, 9, 50])
def test_writes_of_any_size_join_into_one_stream(every, confirmed):
    template, first = PubTemplate(FIRST, 8, 8, 5, every, confirmed), 1
    for count in itertools.islice(itertools.cycle([8, 1, 8, 8, 3]), 100):
        expected = b"".join(spelled_out(first, count, 5, every)) + b"PING\r\n" * confirmed
        assert template.render(first, count) == expected
        first += count
    assert template.changes == (2 * ((first - 1) // every) if every else 0)


def test_a_million_subjects_are_all_used_before_one_comes_again():
    text = PubTemplate(FIRST, 8, 10**6 + 1, 10**6).render(1, 10**6 + 1)
    *subjects, again = (
        text[at + 4 : at + 17] for at in range(0, len(text), len(text) // (10**6 + 1))
    )
    assert len(set(subjects)) == 10**6
    assert again == subjects[0]


def test_the_last_of_ten_million_subjects_is_followed_by_the_first():
    text = PubTemplate(FIRST, 8, 3, 10**7).render(10**7 - 1, 3)
    assert text == b"".join(spelled_out(10**7 - 1, 3, 10**7, None))
