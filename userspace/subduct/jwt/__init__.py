"""Reads NATS's JWTs, of versions 1 and 2. Start at ``token.py``, which checks a signature.

An operator signs accounts, and an account signs its users and the activations that let others
import from it. Nothing here decides whom to trust: see config/keys/operator.py for accounts, and
server/auth/jwt_users.py for users.
"""
