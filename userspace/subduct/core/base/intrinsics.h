/* What Cython cannot express: atomics, wide multiplication, and allocation that cannot fail. */
#ifndef SUBDUCT_INTRINSICS_H
#define SUBDUCT_INTRINSICS_H

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define atomic_get(at) __atomic_load_n(at, __ATOMIC_SEQ_CST)
#define atomic_set(at, value) __atomic_store_n(at, value, __ATOMIC_RELEASE)
#define atomic_swap(at, value) __atomic_exchange_n(at, value, __ATOMIC_SEQ_CST)
#define atomic_cas(at, old, new) __sync_bool_compare_and_swap(at, old, new)
#define atomic_or(at, bits) __atomic_or_fetch(at, bits, __ATOMIC_SEQ_CST)
#define atomic_add(at, amount) __atomic_add_fetch(at, amount, __ATOMIC_SEQ_CST)

static inline uint64_t multiply_and_fold(uint64_t a, uint64_t b)
{
	__uint128_t product = (__uint128_t)a * b;

	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

/* A broker that cannot go on says why and exits. */
static inline __attribute__((noreturn, cold)) void die(const char *doing, int error)
{
	fprintf(stderr, "subduct serve: cannot %s: %s\n", doing, strerror(error));
	_Exit(70);
}

static inline void *or_die(void *memory)
{
	if (!memory)
		die("allocate memory", 12 /* ENOMEM */);
	return memory;
}

#define allocate(size) or_die(calloc(1, size))
#define reallocate(memory, size) or_die(realloc(memory, size))

#endif
