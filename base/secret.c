#include "base/secret.h"

#include "base/alloc.h"
#include "base/say.h"
#include "base/table.h"

#include <openssl/crypto.h>
#include <sys/prctl.h>
#include <sys/resource.h>

struct secret {
    size_t len;
    struct table *pool; /* NULL unless it is shared */
    size_t other_holders;
    unsigned char bytes[];
};

enum {
    LARGEST_ARENA = 8 << 20,
    SMALLEST_ARENA = 1 << 20,
    SMALLEST_PIECE = 64,
    KEPT_FOR_OPENSSL = 128 << 10, /* whose private keys can live nowhere else */
};

static size_t arena_size;

static size_t choose_arena_size(void)
{
    struct rlimit lockable = {RLIM_INFINITY, RLIM_INFINITY};
    size_t size = LARGEST_ARENA;

    getrlimit(RLIMIT_MEMLOCK, &lockable);
    while (size > lockable.rlim_cur && size > SMALLEST_ARENA)
        size /= 2;
    return size;
}

/* OpenSSL's secure heap has guard pages, is left out of dumps, and locks pages as they are first
 * touched, so its size costs nothing. It must be a power of two. */
void secret_memory_init(void)
{
    if (CRYPTO_secure_malloc_initialized())
        return;

    arena_size = choose_arena_size();

    int result = CRYPTO_secure_malloc_init(arena_size, SMALLEST_PIECE);

    if (result == 0)
        out_of_memory();
    if (result != 1)
        say_warning("cannot lock memory, so secrets could reach swap; raise `ulimit -l` to 8192");
}

bool secret_memory_can_spare(size_t len)
{
    secret_memory_init();
    return CRYPTO_secure_used() + len <= arena_size / 4;
}

size_t secret_footprint(size_t len)
{
    size_t size = SMALLEST_PIECE;

    while (size < sizeof(struct secret) + len + 1)
        size *= 2;
    return size;
}

void secret_forbid_dumps(void)
{
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
}

/* OPENSSL_secure_clear_free wipes and frees this kind too. */
static void *overflow(size_t size)
{
    static bool warned;

    if (!warned)
        say_warning("the %zu MiB of locked memory are full, so further secrets could reach swap%s",
                    arena_size >> 20,
                    arena_size < LARGEST_ARENA ? "; raise `ulimit -l` to 8192" : "");
    warned = true;
    return must(OPENSSL_zalloc(size));
}

struct secret *secret_alloc(size_t len)
{
    struct secret *secret = NULL;
    size_t size = sizeof *secret + len + 1;

    secret_memory_init();
    if (len >= LARGEST_ARENA)
        out_of_memory();
    if (CRYPTO_secure_used() + secret_footprint(len) + KEPT_FOR_OPENSSL <= arena_size)
        secret = OPENSSL_secure_zalloc(size);
    if (!secret)
        secret = overflow(size);
    secret->len = len;
    return secret;
}

struct secret *secret_new(struct span bytes)
{
    struct secret *secret = secret_alloc(bytes.len);

    if (bytes.len)
        memcpy(secret->bytes, bytes.ptr, bytes.len);
    return secret;
}

struct secret *secret_shared(struct table *pool, struct span bytes)
{
    struct secret *secret = table_get(pool, bytes);

    if (secret) {
        secret->other_holders++;
        return secret;
    }
    secret = secret_new(bytes);
    secret->pool = pool;
    table_put(pool, secret_reveal(secret), secret);
    return secret;
}

void secret_free(struct secret *secret)
{
    if (!secret || secret->other_holders-- > 0)
        return;
    if (secret->pool) {
        table_remove(secret->pool, secret_reveal(secret));
        if (secret->pool->count == 0)
            table_free(secret->pool);
    }
    OPENSSL_secure_clear_free(secret, sizeof *secret + secret->len);
}

struct span secret_reveal(const struct secret *secret)
{
    return span_at(secret->bytes, secret->len);
}

unsigned char *secret_writable(struct secret *secret)
{
    return secret->bytes;
}

size_t secret_len(const struct secret *secret)
{
    return secret->len;
}

void secret_truncate(struct secret *secret, size_t len)
{
    if (len >= secret->len)
        return;
    explicit_bzero(secret->bytes + len, secret->len - len);
    secret->len = len;
}

bool secret_equals(const struct secret *secret, struct span bytes)
{
    return secret->len == bytes.len && CRYPTO_memcmp(secret->bytes, bytes.ptr, bytes.len) == 0;
}
