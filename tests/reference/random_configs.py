"""Random configurations: limits, logins and permissions."""

import json
from dataclasses import dataclass, field

from harness.subject_model import matches

KINDS = ["open", "permissions", "limits", "guest", "token"]
QUEUE_RULES = ["team", "crew.all", "crew.*", "solo.*", "solo.>", "*", ">"]


def random_subject(random):
    return ".".join(random.choices(["a", "b", "box"], [5, 3, 2], k=random.choice([1, 2, 2, 3])))


def random_pattern(random):
    tokens = ["*" if random.random() < 0.2 else each for each in random_subject(random).split(".")]
    tokens[-1] = random.choice([tokens[-1], tokens[-1], "*", ">"])
    return ".".join(tokens)


def random_rules(random, *, queues):
    def rule():
        has_queue = queues and random.random() < 0.3
        return random_pattern(random) + (f" {random.choice(QUEUE_RULES)}" if has_queue else "")

    sizes = {"allow": random.choice([0, 0, 2, 4, 6]), "deny": random.choice([0, 1, 1, 2])}
    return {key: [rule() for _ in range(size)] for key, size in sizes.items() if size}


def random_permissions(random):
    permissions = {
        "publish": random_rules(random, queues=False),
        "subscribe": random_rules(random, queues=True),
        "allow_responses": random.choice([None, None, None, True, {"max": 2}, {"max": -1}]),
    }
    return {key: value for key, value in permissions.items() if value}


def covers(rule, pattern):
    return matches(rule.encode(), pattern.encode())


def overlaps(one, other):
    ones, others = one.split("."), other.split(".")
    for pair in zip(ones, others, strict=False):
        if ">" in pair:
            return True
        if "*" not in pair and pair[0] != pair[1]:
            return False
    return len(ones) == len(others)


def is_within(rule, pattern):
    return covers(pattern, rule) and (pattern.endswith(">") or not rule.endswith(">"))


@dataclass
class User:
    login: dict = field(default_factory=dict)
    permissions: dict = field(default_factory=dict)

    def may_leak(self, pattern, queue):
        """Whether nats-server may give this subscription what the rules forbid. We never do."""
        rules = self.permissions.get("subscribe", {})
        allow, deny = ([r.partition(" ") for r in rules.get(key, [])] for key in ("allow", "deny"))
        if pattern.endswith(">") and any(
            covers(rule, pattern) and not rule.endswith(">") for rule, _, _ in allow
        ):
            return True
        met = [(rule, group) for rule, _, group in deny if overlaps(rule, pattern)]
        plain = [rule for rule, group in met if not group]
        if queue and len(plain) < len(met):
            return bool(plain) or not set(pattern.split(".")).isdisjoint("*>")
        return bool(plain) and not any(covers(r, pattern) or is_within(r, pattern) for r in plain)


class RandomConfig:
    def __init__(self, random, kind):
        self.settings, self.users = {}, [User()]
        if kind == "limits" or (kind != "open" and random.random() < 0.3):
            self.settings |= {
                "max_payload": random.choice([40, 200, 9000]),
                "max_control_line": random.choice([200, 256, 1000]),
                "max_subscriptions": random.randint(2, 6),
                "max_subscription_tokens": random.randint(2, 3),
            }
        if kind == "token":
            self.users = [User({"auth_token": "open-sesame"})]
            self.settings["authorization"] = {"token": "open-sesame", "timeout": 60}
        elif kind in ("permissions", "guest"):
            self._add_users(random)
        if kind == "guest":
            self.settings["no_auth_user"] = "u1"
            self.users += [User({}, self.users[1].permissions)] * 4

    def _add_users(self, random):
        self.users = [
            User({"user": f"u{n}", "pass": f"secret{n}"}, random_permissions(random) if n else {})
            for n in range(12)
        ]
        listed = [
            user.login | ({"permissions": user.permissions} if user.permissions else {})
            for user in self.users
        ]
        self.settings["authorization"] = {"users": listed, "timeout": 60}
        self.users += [self.users[0]] * 3

    @property
    def text(self):
        return json.dumps(self.settings, indent=1)
