#include "proxy/mask/anchors.h"

#include "base/alloc.h"
#include "proxy/mask/avx2.h"

void anchors_allow(struct anchors *anchors, unsigned bucket, size_t offset, unsigned char byte)
{
    anchors->low[offset][byte & 15] |= (unsigned char)(1U << bucket);
    anchors->high[offset][byte >> 4] |= (unsigned char)(1U << bucket);
}

static unsigned buckets_at(const struct anchors *anchors, const char *text, size_t offset)
{
    unsigned char byte = (unsigned char)text[offset];

    return anchors->low[offset][byte & 15] & anchors->high[offset][byte >> 4];
}

size_t anchors_next_portably(const struct anchors *anchors, struct span text, size_t at, size_t end)
{
    for (; at < end; at++) {
        const char *here = text.ptr + at;
        unsigned buckets = buckets_at(anchors, here, 0) & buckets_at(anchors, here, 1) &
                           buckets_at(anchors, here, 2);

        for (size_t i = 3; buckets && i < ANCHOR_SIZE; i++)
            buckets &= buckets_at(anchors, here, i);
        if (buckets)
            return at;
    }
    return end;
}

#ifdef __x86_64__

AVX2 static inline __m256i look_up(const unsigned char table[16], __m256i nibbles)
{
    return _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const void *)table)),
                               _mm256_and_si256(nibbles, _mm256_set1_epi8(15)));
}

/* One bit for each of the places from `text` on. */
AVX2 static inline uint32_t places_at(const struct anchors *anchors, const char *text)
{
    __m256i buckets = _mm256_set1_epi8(-1);

#pragma GCC unroll 6
    for (size_t i = 0; i < ANCHOR_SIZE; i++) {
        __m256i bytes = _mm256_loadu_si256((const void *)(text + i));

        buckets = _mm256_and_si256(buckets, look_up(anchors->low[i], bytes));
        buckets = _mm256_and_si256(buckets, look_up(anchors->high[i], _mm256_srli_epi16(bytes, 4)));
    }
    return ~(uint32_t)_mm256_movemask_epi8(_mm256_cmpeq_epi8(buckets, _mm256_setzero_si256()));
}

AVX2 static size_t next_with_avx2(const struct anchors *anchors, struct span text, size_t at,
                                  size_t end)
{
    for (; at < end && at + LANES + ANCHOR_SIZE - 1 <= text.len; at += LANES) {
        uint32_t places = places_at(anchors, text.ptr + at);

        if (places)
            return size_min(at + (size_t)__builtin_ctz(places), end);
    }
    return anchors_next_portably(anchors, text, at, end);
}

anchor_search *anchors_best_search(void)
{
    return has_avx2() ? next_with_avx2 : anchors_next_portably;
}

#else

anchor_search *anchors_best_search(void)
{
    return anchors_next_portably;
}

#endif
