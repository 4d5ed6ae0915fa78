"""Which client publishes, which subscribes to what, and on which host each of them is.

An *interest* is a subject or wildcard that is subscribed to. Interests are numbered, and dealt in
turn among the prefixes. Each prefix has ``fanout`` groups of clients, each of which must get every
message once. A group is a queue group, or a lone subscriber.
"""

from libc.stdint cimport int64_t


cdef class Layout:
    def __init__(self, publishers, prefixes, fanout, members=1, is_mesh=False, host=0, hosts=1):
        self.publishers, self.prefixes, self.is_mesh = publishers, prefixes, is_mesh
        self.fanout, self.members, self.host, self.hosts = fanout, members, host, hosts
        self.clients = publishers if is_mesh else publishers + prefixes * fanout * members

    def subscribers(self, int64_t interest):
        return [
            (
                self.client_of(interest, group, member),
                group,
                1 + (interest * self.fanout + group) * self.members + member,
            )
            for group in range(self.fanout)
            if self.host_of(interest, group) == self.host
            for member in range(self.members)
        ]

    cdef int64_t client_of(self, int64_t interest, int64_t group, int64_t member) noexcept nogil:
        cdef int64_t prefix = interest % self.prefixes, place = group * self.members + member
        if self.is_mesh:  # A client listens to its own prefix, and to those just before it.
            return (prefix + place) % self.clients
        return self.publishers + prefix * self.fanout * self.members + place

    cdef int64_t host_of(self, int64_t interest, int64_t group) noexcept nogil:
        """The first host has the publishers, and any others share the groups."""
        if self.hosts == 1:
            return 0
        return 1 + (interest % self.prefixes * self.fanout + group) % (self.hosts - 1)

    cdef int64_t groups_here(self, int64_t interest) noexcept nogil:
        cdef int64_t group, count = 0
        if self.hosts == 1:
            return self.fanout
        for group in range(self.fanout):
            count += self.host_of(interest, group) == self.host
        return count

    cdef int64_t group_of(self, int64_t sid, int64_t interest, int64_t client) noexcept nogil:
        """Returns -1 unless the sid is that of this client's subscription to this interest."""
        cdef int64_t place = sid - 1 - interest * self.fanout * self.members
        if not 0 <= place < self.fanout * self.members:
            return -1
        if self.client_of(interest, place // self.members, place % self.members) != client:
            return -1
        return place // self.members

    cdef int64_t choose_publisher(self, int64_t interest, unsigned chance) noexcept nogil:
        """In a mesh, it is one of the clients that do not listen to the interest."""
        cdef int64_t listeners = self.fanout * self.members
        if not self.is_mesh:
            return chance % self.publishers
        return (interest % self.prefixes + listeners + chance % (self.clients - listeners)) % (
            self.clients
        )
