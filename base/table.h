/* base/table.h: a hash map from bytes to pointers, keyed at random so that input cannot crowd it.
 *
 * Keys are borrowed: each must outlive its entry, and usually lives inside the value. */
#pragma once

#include "base/span.h"

/* The zero value is an empty table. */
struct table {
    struct table_slot *slots;
    size_t count, capacity;
    unsigned char hash_key[16];
};

/* Frees the table's own memory, not the keys or values. */
void table_free(struct table *table);

void *table_get(const struct table *table, struct span key);

/* `value` is never NULL. Both return the value that the key had, or NULL. */
void *table_put(struct table *table, struct span key, void *value);
void *table_remove(struct table *table, struct span key);

/* Visits every value, in no order; the table must not change meanwhile:
 *
 *     for (size_t at = 0; (value = table_next(table, &at));) */
void *table_next(const struct table *table, size_t *at);
