"""Mixed traffic through a Python client library, with the same ledger as the compiled clients."""

from libc.stdint cimport int64_t

from subduct.core.base.span cimport span_of
from subduct_experiments.generator.traffic.ledger cimport Delivery, Ledger
from subduct_experiments.generator.traffic.messages cimport MAX_SUBJECT_BYTES, Message
from subduct_experiments.generator.transports.endpoint cimport (
    NUMBER_BYTES, Receiver, Sender, monotonic_ns
)

from subduct.client.protocol.headers import decode_headers, encode_headers


cdef bytes numbered(int64_t number, size_t size):
    return (<char*>&number)[:NUMBER_BYTES] + bytes(size - NUMBER_BYTES)


cdef class LibrarySender(Sender):
    cdef Ledger ledger
    cdef object library
    cdef list clients

    def __init__(self, library, clients, Ledger ledger not None, batch, capacity):
        self.library, self.clients, self.ledger = library, clients, ledger
        self.batch, self.capacity = batch, capacity

    cdef int64_t publish(self, int64_t first, int64_t count) except -1 nogil:
        if self.ledger.messages.layout.host:  # Another host sends them.
            self.ledger.enter(first + count - 1)
        else:
            with gil:
                self.send(first, count)
        self.ledger.all_have_left()
        return count

    cdef send(self, int64_t first, int64_t count):
        cdef int64_t number
        self.library.publish([self.publication(number) for number in range(first, first + count)])

    cdef tuple publication(self, int64_t number):
        cdef char[MAX_SUBJECT_BYTES] text
        cdef const Message* message = self.ledger.enter(number)
        cdef Py_ssize_t size = self.ledger.messages.put_subject(text, message) - <char*>text
        subject, reply, headers = text[:size].decode("utf-8", "surrogateescape"), None, None
        if message.has_reply:
            size = self.ledger.messages.put_reply(text, message, number) - <char*>text
            reply = text[:size].decode("ascii")
        if message.header_bytes:
            block = bytearray(message.header_bytes)
            self.ledger.messages.put_header(block, message.header_bytes)
            headers = decode_headers(bytes(block))[1]
        payload = numbered(number, message.payload_bytes)
        return self.clients[message.publisher], subject, payload, reply, headers


cdef class LibraryReceiver(Receiver):
    cdef LibrarySender sender

    def __init__(self, LibrarySender sender not None):
        self.sender, self.counter = sender, sender.ledger

    cdef int read(self) except -1 nogil:
        with gil:
            return self.check(self.sender.library.receive())

    cdef int check(self, list received) except -1:
        cdef int64_t number, now_ns = monotonic_ns()
        cdef Delivery delivery
        cdef bytes subject, reply, header, payload
        cdef list answers = []
        for (delivery.client, delivery.sid), messages in received:
            for message in messages:
                subject = message.subject.encode("utf-8", "surrogateescape")
                reply, payload = (message.reply or "").encode(), message.data
                header = encode_headers(message.headers) if message.headers else b""
                delivery.subject, delivery.reply = span_of(subject), span_of(reply)
                delivery.header, delivery.payload = span_of(header), span_of(payload)
                number = self.sender.ledger.deliver(&delivery, now_ns)
                if number:
                    answer = message.reply, numbered(number, len(payload)), None, None
                    answers.append((self.sender.clients[delivery.client], *answer))
        if answers:
            self.sender.library.publish(answers)
        return len(received) > 0
