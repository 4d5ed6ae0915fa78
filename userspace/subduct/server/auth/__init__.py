"""Who a client is. Start at ``authenticator.py``. The core enforces a user's permissions."""
