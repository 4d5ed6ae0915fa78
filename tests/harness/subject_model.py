"""NATS's matching rule, plainly, and random subjects to try it on."""

from subduct.core.policy import Rules

TOKENS = ["a", "b", "ab", "*x", "sixteen-byte-one", "sixteen-byte-one-and-then-some-more"]


def matches(pattern, subject):
    wanted, tokens = pattern.split(b"."), subject.split(b".")
    if b"" in tokens:
        return False
    if wanted[-1] == b">":
        wanted[-1:] = [b"*"] * max(1, len(tokens) - len(wanted) + 1)
    return len(wanted) == len(tokens) and all(
        want in (b"*", token) for want, token in zip(wanted, tokens, strict=True)
    )


def random_subject(random):
    tokens = random.choices(
        [*TOKENS, "*", ">", ""], [9, 9, 4, 2, 1, 1, 1, 1, 1], k=random.randint(1, 4)
    )
    return ".".join(tokens).encode() or b"a"


def random_pattern(random, inner_stars=0.15):
    tokens = random.choices(TOKENS, [9, 9, 4, 2, 1, 1], k=random.randint(1, 4))
    tokens = ["*" if random.random() < inner_stars else token for token in tokens]
    tokens[-1] = random.choice([tokens[-1], tokens[-1], "*", ">"])
    return ".".join(tokens).encode()


def random_rules(random):
    def some(most):
        patterns = (random_pattern(random, inner_stars=0.2) for _ in range(random.randint(0, most)))
        return tuple(pattern.decode() for pattern in patterns)

    return Rules(random.choice([None, (*some(8), "a.>"), (*some(8), "*.b")]), some(3))


def is_permitted(rules, subject):
    def any_of(patterns):
        return any(matches(pattern.encode(), subject) for pattern in patterns)

    return (rules.allow is None or any_of(rules.allow)) and not any_of(rules.deny)
