/* The search for a word's end, in vector instructions that only some CPUs have. */
#ifndef SUBDUCT_VECTORS_H
#define SUBDUCT_VECTORS_H

#include <stddef.h>

/* Skips 32 bytes at a time. Stops at a space or a control character, or less than 32 from `end`. */
typedef const char *(*skip_word_fn)(const char *at, const char *end);

#ifdef __x86_64__
#include <immintrin.h>

static __attribute__((target("avx2"))) const char *skip_word_avx2(const char *at, const char *end)
{
	for (; end - at >= 32; at += 32) {
		__m256i bytes = _mm256_loadu_si256((const __m256i *)at);
		__m256i capped = _mm256_min_epu8(bytes, _mm256_set1_epi8(' '));
		unsigned blanks = _mm256_movemask_epi8(_mm256_cmpeq_epi8(bytes, capped));

		if (blanks)
			return at + __builtin_ctz(blanks);
	}
	return at;
}
#endif

/* NULL if this CPU has nothing to offer. */
static inline skip_word_fn best_skip_word(void)
{
#ifdef __x86_64__
	if (__builtin_cpu_supports("avx2"))
		return skip_word_avx2;
#endif
	return NULL;
}

#endif
