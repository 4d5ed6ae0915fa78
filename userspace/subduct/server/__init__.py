"""The control plane: all policy, in Python, around the compiled workers.

``daemon.py`` starts and stops the parts, which ``broker.py`` joins. To follow a CONNECT, read
``clients/accept.py``, ``clients/client.py`` and ``auth/authenticator.py``. Each folder imports only
those before it: base, net, workers, auth, datagram, clients, cluster. Monitoring reads the broker.
"""
