"""A ``permissions`` block, which says what a user may publish and subscribe to."""

import re

from subduct.config.syntax import values
from subduct.config.syntax.block import Block, ConfigWarning, key_table
from subduct.config.syntax.node import Node
from subduct.core.policy import Permissions, Responses, Rules

KEYS = key_table(
    "publish pub import", "subscribe sub export", "allow_responses publish_allow_responses"
)
RULE_KEYS = key_table("allow", "deny")
RESPONSE_KEYS = key_table("max max_msgs max_messages max_responses", "expires expiration ttl")


def read_permissions(node: Node, warnings: list[ConfigWarning]) -> Permissions:
    block = Block(node, KEYS, warnings)
    responses = block.get("allow_responses", lambda node: _responses(node, warnings), None)
    unlisted: tuple[str, ...] | None = () if responses else None
    return Permissions(
        block.get("publish", lambda node: _rules(block, node, unlisted, False), Rules(unlisted)),
        block.get("subscribe", lambda node: _rules(block, node, None, True), Rules()),
        responses,
    )


def _rules(parent: Block, node: Node, unlisted: tuple[str, ...] | None, has_queues: bool) -> Rules:
    def subjects(listed: Node) -> tuple[str, ...]:
        kept = []
        for item in values.one_or_more(listed):
            rule = _rule(item)
            if mistake := _likely_mistake(rule):
                parent.warn(item, mistake)
            if has_queues or " " not in rule:
                kept.append(rule)
            else:
                parent.warn(item, "a rule with a queue matches nothing that is published")
        return tuple(kept)

    def allowed(listed: Node) -> tuple[str, ...] | None:
        if listed.value != []:
            return subjects(listed)
        if unlisted is None:
            parent.warn(listed, 'an empty list allows everything: to allow nothing, deny ">"')
        return unlisted

    if not isinstance(node.value, dict):
        return Rules(allowed(node))
    block = Block(node, RULE_KEYS, parent.warnings)
    return Rules(block.get("allow", allowed, unlisted), block.get("deny", subjects, ()))


def _rule(node: Node) -> str:
    words = [word.decode() for word in values.text(node).encode().split()]  # ASCII spaces only.
    tokens = words[0].split(".") if words else [""]
    is_padded = len(words) == 1 and words[0] != node.value
    if len(words) > 2 or is_padded or "" in tokens or ">" in tokens[:-1]:
        raise node.is_not("a valid subject, or a subject and a queue")
    return " ".join(words)


def _likely_mistake(rule: str) -> str:
    """Warns of a valid rule that matches less than it seems to. Under `deny`, that is a hole."""
    if re.search("[\u2018\u2019\u201c\u201d]", rule):
        return "curly quotes are part of the subject: use straight ones"
    if "," in rule:
        return "the comma is part of the subject: for several subjects, use [ ]"
    if any(len(token) > 1 and re.search("[*>]", token) for token in re.split("[. ]", rule)):
        return "* and > are wildcards only as a whole token, so this one is plain text"
    return ""


def _responses(node: Node, warnings: list[ConfigWarning]) -> Responses | None:
    default = Responses()
    if not isinstance(node.value, dict):
        return default if values.boolean(node) else None
    block = Block(node, RESPONSE_KEYS, warnings)
    max_count = block.get("max", values.limit(), 0) or default.max_responses
    expiry_s = block.get("expires", values.with_unit(values.signed_seconds), 0) or default.expiry_s
    return Responses(max(max_count, 0), max(expiry_s, 0))
