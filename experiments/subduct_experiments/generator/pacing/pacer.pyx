"""The generator's inner loops: when to publish, which sockets to read, and when a phase is over."""

from cpython.exc cimport PyErr_CheckSignals
from cpython.ref cimport PyObject
from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport calloc, free

from subduct.core.base.linux cimport sched_yield
from subduct_experiments.generator.recording.deliveries cimport Schedule
from subduct_experiments.generator.recording.latency cimport Histogram
from subduct_experiments.generator.transports.endpoint cimport Receiver, Sender, monotonic_ns

from subduct_experiments.errors import Overload, RunError

cdef enum:
    HOUSEKEEP_EVERY_NS = 5_000_000
    HOUSEKEEP_SLACK_NS = 20_000  # Housekeeping takes far less, so it delays no message.
    HOUSEKEEP_OVERDUE_NS = 100_000_000
    MAX_ROUNDS_PER_SWEEP = 256  # This much housekeeping reads every socket, in time for any PING.
    CHANGE_SLACK_NS = 100_000  # A SUB or UNSUB runs both network stacks, and may wake the broker.
    CHANGE_OVERDUE_NS = 10_000_000
    STORM_OVERDUE_NS = 1_000_000
    MAX_PAUSE_NS = 500_000
    PROBE_AFTER_NS = 20_000_000
    QUIET_NS = 5_000_000
    DESCHEDULED_NS = 1_000_000  # A longer pass is not the broker's doing.
    MAX_OVERRUN_NS = 2_000_000_000


cdef int check_signals() except -1 with gil:
    return PyErr_CheckSignals()


cdef int overrun(int64_t sent, int64_t total, bint back_pressured) except -1 with gil:
    who = "the broker" if back_pressured else "the generator"
    raise Overload(
        f"{who} cannot keep this rate: {sent:,} of {total:,} messages had left "
        f"{MAX_OVERRUN_NS / 1e9:g} s after the last was due",
        by_generator=not back_pressured,
    )


cdef int unanswered() except -1 with gil:
    raise RunError(
        "a message did not come back, and a closed loop cannot go on without it: "
        'raise drain, or set kind = "fixed_rate"'
    )


cdef inline bint may_start(int64_t waited_ns, int64_t slack_ns, int64_t overdue_ns) noexcept nogil:
    """Work beside the load waits for a gap between messages, but only until it is overdue."""
    return waited_ns > overdue_ns or (waited_ns >= 0 and slack_ns > CHANGE_SLACK_NS)


cdef class Pacer:
    cdef readonly Histogram lag
    cdef readonly int64_t late, waited_ns, idle_ns, stop_ns
    cdef Schedule schedule
    cdef Sender sender
    cdef tuple owned
    cdef PyObject **receivers  # The subscribers, then the connections that carry no deliveries.
    cdef int fanout, receiver_count, next_polled
    cdef public object storm
    cdef public Pacer bystander
    cdef object churn
    cdef int64_t housekept_ns, change_due_ns, storm_due_ns, max_lag_ns
    cdef int64_t limit  # The number at which publishing ends, at a fixed rate.
    cdef bint back_pressured
    cdef public bint shares_cpu, may_overtake, refills_window
    cdef int64_t presumed_lost

    def __cinit__(
        self, Schedule schedule not None, Sender sender not None, subscribers, others, churn
    ):
        cdef Receiver receiver
        self.churn = churn
        self.schedule, self.sender, self.lag = schedule, sender, Histogram()
        self.owned = (*subscribers, *others)
        self.fanout, self.receiver_count = len(subscribers), len(self.owned)
        self.receivers = <PyObject **>calloc(self.receiver_count, sizeof(PyObject *))
        if self.receivers == NULL:
            raise MemoryError
        for index, receiver in enumerate(self.owned):
            self.receivers[index] = <PyObject *>receiver

    def __dealloc__(self):
        free(self.receivers)

    def begin(self, int64_t rate, arrivals):
        self.schedule.begin(rate, arrivals.together, arrivals.offsets_ns, arrivals.period_ns)
        self.limit, self.max_lag_ns = self.schedule.first + arrivals.total, arrivals.max_lag_ns
        for subscriber in self.owned[:self.fanout]:
            subscriber.counter.reset()
        self.lag.clear()
        self.late = self.waited_ns = self.idle_ns = self.back_pressured = self.presumed_lost = 0

    def start(self, int64_t start_ns, int64_t duration_ns):
        while monotonic_ns() < start_ns:
            sched_yield()
        start_ns = start_ns or monotonic_ns()
        self.change_due_ns = self.churn.begin(start_ns) if self.churn else INT64_MAX
        self.storm_due_ns = self.storm.begin(start_ns, duration_ns) if self.storm else INT64_MAX
        if self.bystander:
            self.bystander.start(start_ns, duration_ns)
        self.schedule.start_ns = self.housekept_ns = start_ns

    def fixed_rate(self):
        with nogil:
            self.run_fixed_rate(self.limit)
            self.stop()

    def listen(self, int64_t duration_ns):
        cdef int64_t now_ns = self.schedule.start_ns, first = self.schedule.first, before_ns
        self.schedule.end = self.limit
        with nogil:
            while now_ns < self.schedule.start_ns + duration_ns:
                self.sender.flush()
                self.read_pending()
                self.housekeep(now_ns, HOUSEKEEP_OVERDUE_NS)
                before_ns, now_ns = now_ns, monotonic_ns()
                if self.schedule.last_delivery_ns < before_ns:
                    self.waited_ns += now_ns - before_ns
            self.sender.publish(first, self.limit - first)
            self.stop()

    def closed_loop(self, int64_t interval_ns, int64_t duration_ns, int64_t timeout_ns):
        with nogil:
            self.run_closed_loop(interval_ns, self.schedule.start_ns + duration_ns, timeout_ns)
            self.stop()

    def flat_out(self, int64_t window, int64_t pause_messages, int64_t duration_ns, int64_t total):
        with nogil:
            self.run_flat_out(window, pause_messages, self.schedule.start_ns + duration_ns, total)
            self.stop()

    def drain(self, int64_t timeout_ns):
        cdef int64_t before_ns = self.schedule.last_delivery_ns
        if not self.pending():
            return None
        with nogil:
            self.read_remaining(timeout_ns)
        return self.schedule.last_delivery_ns != before_ns

    def linger(self):
        cdef int64_t until_ns = monotonic_ns() + QUIET_NS
        cdef int index
        with nogil:
            while monotonic_ns() < until_ns:
                for index in range(self.receiver_count):
                    (<Receiver>self.receivers[index]).read()

    cdef int stop(self) except -1 nogil:
        self.stop_ns = monotonic_ns()
        if self.bystander is not None:
            self.bystander.limit = self.bystander.schedule.end
        return self.read_remaining(QUIET_NS)

    cdef int step_storm(self, int64_t now_ns) except -1 with gil:
        self.storm_due_ns = self.storm.step(now_ns)
        return 0

    cdef int keep_pace(self, int64_t now_ns) except -1 nogil:
        """One pass of a bystander's loop, which the load's pacer makes between its own."""
        if self.schedule.end < self.limit and now_ns >= self.schedule.due_ns(self.schedule.end):
            self.publish_due(self.limit, now_ns)
        elif not self.sender.blocked:
            self.back_pressured = False
        self.sender.flush()
        self.read_pending()
        return self.housekeep(now_ns, HOUSEKEEP_OVERDUE_NS)

    cdef int64_t slack_ns(self, int64_t now_ns) noexcept nogil:
        """Returns the time until a message is due, or 0 while any is under way."""
        cdef int64_t slack_ns = 0 if self.pending() else self.schedule.due_ns(self.schedule.end)
        if self.bystander is not None:
            return min(max(0, slack_ns - now_ns), self.bystander.slack_ns(now_ns))
        return max(0, slack_ns - now_ns)

    cdef int send_changes(self, int64_t now_ns) except -1 with gil:
        self.change_due_ns = self.churn.send_due(now_ns)
        return 0

    cdef int run_fixed_rate(self, int64_t end) except -1 nogil:
        cdef int64_t now_ns, due_ns = self.schedule.start_ns, over_ns = self.schedule.due_ns(end)
        cdef int64_t first = self.schedule.first, slack_ns
        cdef bint idle
        while True:
            now_ns = monotonic_ns()
            if now_ns >= due_ns:
                if self.schedule.end == end:
                    return 0
                if now_ns > over_ns + MAX_OVERRUN_NS:
                    return overrun(self.schedule.end - first, end - first, self.back_pressured)
                self.publish_due(end, now_ns)
                due_ns = self.schedule.due_ns(self.schedule.end)
            elif not self.sender.blocked:
                self.back_pressured = False
            self.sender.flush()
            slack_ns = self.slack_ns(now_ns)
            self.read_pending()
            if may_start(now_ns - self.change_due_ns, slack_ns, CHANGE_OVERDUE_NS):
                self.send_changes(now_ns)
                slack_ns = 0
            if may_start(now_ns - self.storm_due_ns, slack_ns, STORM_OVERDUE_NS):
                self.step_storm(now_ns)
                slack_ns = 0
            if slack_ns > CHANGE_SLACK_NS:
                self.schedule.recorder.flush_when_idle()
            idle = slack_ns > HOUSEKEEP_SLACK_NS
            self.housekeep(now_ns, HOUSEKEEP_EVERY_NS if idle else HOUSEKEEP_OVERDUE_NS)

    cdef int run_closed_loop(
        self, int64_t interval_ns, int64_t over_ns, int64_t timeout_ns
    ) except -1 nogil:
        """Each publisher waits out its interval, and for its last message to be delivered."""
        cdef int64_t now_ns = self.schedule.start_ns, free_ns = now_ns, due_ns, last
        cdef bint answered, idle
        while now_ns < over_ns:
            last = self.schedule.end - self.schedule.publishers
            if last < self.schedule.first:
                answered, due_ns = True, self.schedule.due_ns(self.schedule.end)
            else:
                due_ns = self.schedule.sent_ns(last) + interval_ns
                answered = self.has_passed(last)
                if not answered and now_ns > due_ns + timeout_ns:
                    self.read_pending()  # It may be this thread that was held up.
                    if not self.has_passed(last):
                        return unanswered()
            if not answered or self.sender.blocked:
                free_ns = now_ns
            if answered and now_ns >= due_ns and self.publish(1, now_ns):
                # The wait for an answer is the broker's doing. Only what follows it is lag.
                self.lag.add(now_ns - max(due_ns, free_ns), 1)
                self.late += now_ns - max(due_ns, free_ns) > interval_ns
            self.sender.flush()
            idle = not self.pending() and due_ns - now_ns > HOUSEKEEP_SLACK_NS
            self.read_pending()
            if idle and due_ns - now_ns > CHANGE_SLACK_NS:
                self.schedule.recorder.flush_when_idle()
            self.housekeep(now_ns, HOUSEKEEP_EVERY_NS if idle else HOUSEKEEP_OVERDUE_NS)
            now_ns = monotonic_ns()
        return 0

    cdef int64_t publish(self, int64_t count, int64_t now_ns) except -1 nogil:
        self.schedule.note_sent(count, now_ns)
        count = self.sender.publish(self.schedule.end, count)
        self.schedule.end += count
        return count

    cdef int publish_due(self, int64_t end, int64_t now_ns) except -1 nogil:
        cdef int64_t first = self.schedule.end, batch = self.sender.batch, count = batch
        cdef int64_t limit = min(self.sender.capacity, end - first), lag_ns
        if not self.sender.blocked:
            while count < limit and self.schedule.due_ns(first + count) <= now_ns:
                count += batch
        self.publish(count, now_ns)
        self.back_pressured |= self.sender.blocked
        while first < self.schedule.end:
            lag_ns = now_ns - self.schedule.due_ns(first)
            self.lag.add(lag_ns, batch)
            first += batch
            # Catching up after the broker's back-pressure is not the generator's fault.
            if lag_ns >= self.max_lag_ns and not self.back_pressured:
                self.late += batch
        return 0

    cdef int run_flat_out(
        self, int64_t window, int64_t pause_messages, int64_t over_ns, int64_t total
    ) except -1 nogil:
        cdef int64_t end = self.schedule.first + total
        cdef int64_t now_ns = self.schedule.start_ns, published_ns = now_ns, before_ns, count, room
        cdef bint wrote, is_full, paused = False
        while now_ns < over_ns and self.schedule.end < end:
            wrote = self.sender.flush()
            count = 0
            room = min(window - self.in_flight(), self.sender.capacity)
            is_full = room < (1 if self.refills_window else self.sender.capacity)
            if not is_full:
                count = self.publish(min(room, end - self.schedule.end), now_ns)
            elif now_ns - published_ns > PROBE_AFTER_NS:
                count = self.probe(end, now_ns)
            if count:
                wrote, published_ns = True, now_ns
            if not wrote:
                self.pause(now_ns, pause_messages if is_full else 0)
            # After a pause, the sockets have only just been read, so another read finds little.
            if not (wrote and paused):
                self.read_pending_timing_misses()
            paused = pause_messages > 0 and is_full and not wrote
            if now_ns >= self.change_due_ns:
                self.send_changes(now_ns)
            if now_ns >= self.storm_due_ns:
                self.step_storm(now_ns)
            self.housekeep(now_ns, HOUSEKEEP_EVERY_NS)
            before_ns, now_ns = now_ns, monotonic_ns()
            # A pass reads about as much as it writes, so only the broker keeps the window full.
            if not wrote and now_ns - before_ns < DESCHEDULED_NS:
                self.waited_ns += now_ns - before_ns
        return 0

    cdef int64_t probe(self, int64_t end, int64_t now_ns) except -1 nogil:
        """If the window's tail was lost, only a later delivery can show it.

        One batch that somebody wants is enough, and does not flood a broker that has only stalled.
        """
        cdef int64_t first = self.schedule.end
        self.presumed_lost = self.max_missing()
        while self.schedule.end < end and self.publish(self.sender.batch, now_ns):
            if self.max_missing() > self.presumed_lost:
                break
        return self.schedule.end - first

    cdef int pause(self, int64_t since_ns, int64_t messages) except -1 nogil:
        """Spins for the average time of that many messages, and counts the wait as idle."""
        cdef double sent = max(1, self.schedule.end - self.schedule.first)
        cdef double pause_ns = (since_ns - self.schedule.start_ns) / sent * messages
        cdef int64_t until_ns = since_ns + <int64_t>min(pause_ns, <double>MAX_PAUSE_NS)
        cdef int64_t now_ns = monotonic_ns()
        while now_ns < until_ns:
            if self.bystander is not None:
                self.bystander.keep_pace(now_ns)
            now_ns = monotonic_ns()
        self.idle_ns += now_ns - since_ns
        return 0

    cdef int read_remaining(self, int64_t timeout_ns) except -1 nogil:
        """Waits up to ``timeout_ns`` for a delivery, and reads on until the deliveries pause."""
        cdef int64_t now_ns, seen_ns = self.schedule.last_delivery_ns
        cdef int64_t until_ns = monotonic_ns() + timeout_ns
        while self.pending():
            now_ns = monotonic_ns()
            self.sender.flush()
            if self.schedule.rate:
                self.read_pending()
            else:
                self.pause(now_ns, 0)
                self.read_pending_timing_misses()
            if self.schedule.last_delivery_ns != seen_ns:
                seen_ns = self.schedule.last_delivery_ns
                until_ns = seen_ns + QUIET_NS
            elif now_ns > until_ns:
                break
            self.housekeep(now_ns, HOUSEKEEP_OVERDUE_NS)
        return 0

    cdef bint pending(self) noexcept nogil:
        cdef int64_t sent = self.schedule.end - self.schedule.first
        cdef int index
        for index in range(self.fanout):
            if (<Receiver>self.receivers[index]).counter.received < sent:
                return True
        return self.bystander is not None and self.bystander.pending()

    cdef int read_pending(self) except -1 nogil:
        """Reads each subscriber that lacks a message. A poll would add a call to every sample."""
        cdef int64_t sent = self.schedule.end - self.schedule.first
        cdef int index
        for index in range(self.fanout):
            if (<Receiver>self.receivers[index]).counter.received < sent:
                (<Receiver>self.receivers[index]).read()
        return 0

    cdef int read_pending_timing_misses(self) except -1 nogil:
        """Also counts empty reads as idle. Timed runs avoid this, since it reads the clock."""
        cdef int64_t sent = self.schedule.end - self.schedule.first
        cdef int64_t before_ns, now_ns = monotonic_ns()
        cdef int index
        cdef bint found
        for index in range(self.fanout):
            if (<Receiver>self.receivers[index]).counter.received < sent:
                found = (<Receiver>self.receivers[index]).read()
                before_ns, now_ns = now_ns, monotonic_ns()
                if not found:
                    self.idle_ns += now_ns - before_ns
        return 0

    cdef int64_t in_flight(self) noexcept nogil:
        cdef int64_t missing, slowest = self.schedule.end
        cdef int index
        for index in range(self.fanout):
            slowest = min(slowest, (<Receiver>self.receivers[index]).counter.awaited())
        if self.may_overtake:  # A later delivery then says nothing of the earlier messages.
            missing = self.max_missing()
            return max(self.schedule.end - slowest, missing - self.presumed_lost)
        return self.schedule.end - slowest

    cdef int64_t max_missing(self) noexcept nogil:
        cdef int64_t sent = self.schedule.end - self.schedule.first, missing = 0
        cdef int index
        for index in range(self.fanout):
            missing = max(missing, sent - (<Receiver>self.receivers[index]).counter.received)
        self.presumed_lost = min(self.presumed_lost, missing)
        return missing

    cdef bint has_passed(self, int64_t sequence) noexcept nogil:
        cdef int64_t publisher = self.schedule.publisher_of(sequence)
        cdef int index
        for index in range(self.fanout):
            if (<Receiver>self.receivers[index]).counter.expected[publisher] <= sequence:
                return False
        return True

    cdef int housekeep(self, int64_t now_ns, int64_t every_ns) except -1 nogil:
        """Serves the bystander, checks for Ctrl-C, and reads the sockets for PINGs and errors."""
        if self.bystander is not None:
            self.bystander.keep_pace(monotonic_ns())
        if self.shares_cpu:
            sched_yield()
        if now_ns - self.housekept_ns < every_ns:
            return 0
        self.housekept_ns = now_ns
        for _ in range(1 + self.receiver_count // MAX_ROUNDS_PER_SWEEP):
            self.next_polled = (self.next_polled + 1) % self.receiver_count
            (<Receiver>self.receivers[self.next_polled]).read()
        return check_signals()
