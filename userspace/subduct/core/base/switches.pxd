# tuning.Tuning, as the workers read it. `runs` switches the batching of PUBs.


cdef struct Switches:
    bint coalescing
    bint runs
    bint shared_payloads
    bint read_sizing
    bint fast_parser
    bint vectors
    bint l1
    bint l2
    bint admission
    bint zones
    bint back_pressure
    bint registered_files
    bint bundles
    bint zero_copy
    bint sqpoll
