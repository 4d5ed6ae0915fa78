import enum

class Verb(enum.IntEnum):
    PUB = 0
    SUB = 1
    UNSUB = 2
    PING = 3
    PONG = 4
    CONNECT = 5
    INFO = 6
    IGNORED = 7
    ERR = 8
    INCOMPLETE = 9
    UNKNOWN_OPERATION = 10
    BAD_ARGUMENTS = 11
    LINE_TOO_LONG = 12
    PAYLOAD_TOO_LARGE = 13
