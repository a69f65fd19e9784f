#include "certs/wipe.h"

#include "base/alloc.h"

#include <malloc.h>
#include <openssl/crypto.h>
#include <string.h>

static void *on_malloc(size_t size, const char *file, int line)
{
    (void)file, (void)line;
    return size ? malloc(size) : NULL;
}

static void on_free(void *block, const char *file, int line)
{
    (void)file, (void)line;
    if (block)
        explicit_bzero(block, malloc_usable_size(block));
    free(block);
}

static void *on_realloc(void *old, size_t size, const char *file, int line)
{
    void *block = on_malloc(size, file, line);

    if (block && old)
        memcpy(block, old, size_min(size, malloc_usable_size(old)));
    if (block || !size)
        on_free(old, file, line);
    return block;
}

bool wipe_openssl_memory(void)
{
    CRYPTO_free_fn current;

    CRYPTO_get_mem_functions(NULL, NULL, &current);
    return current == on_free || CRYPTO_set_mem_functions(on_malloc, on_realloc, on_free);
}
