"""A message, as the application sees it."""

cimport cython

from subduct.client.errors import InvalidError


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Message:
    __match_args__ = ("subject", "data", "reply", "headers", "status")

    def __init__(self, subject, data, reply, headers, status, sender):
        self.subject, self.data, self.reply = subject, data, reply
        self.headers, self.status, self.sender = headers, status, sender
        self.size = len(subject) + len(data)

    def respond(self, payload=b"", *, headers=None):
        if self.reply is None:
            raise InvalidError(
                f"the message on {self.subject!r} has no reply subject; check `reply` first"
            )
        return self.sender(self.reply, payload, headers)

    def __copy__(self):
        cdef Message other = Message.__new__(Message)
        other.subject, other.data, other.reply = self.subject, self.data, self.reply
        other.headers, other.status, other.sender = self.headers, self.status, self.sender
        other.size = self.size
        return other

    def __eq__(self, other):
        if not isinstance(other, Message):
            return NotImplemented
        return all([getattr(self, name) == getattr(other, name) for name in self.__match_args__])

    def __repr__(self):
        fields = [f"{name}={getattr(self, name)!r}" for name in self.__match_args__]
        return f"Message({', '.join(fields)})"
