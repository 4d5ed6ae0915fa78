from client.fixtures import *  # noqa: F403
