/* base/list.h: a doubly linked ring whose links live inside the items.
 *
 * A zeroed link is in no list. A list's own head needs `list_init`. CONTAINER_OF finds the item. */
#pragma once

#include "base/alloc.h"

#include <stdbool.h>

struct link {
    struct link *previous, *next;
};

static inline void list_init(struct link *list)
{
    list->previous = list->next = list;
}

static inline bool list_is_empty(const struct link *list)
{
    return list->next == list;
}

static inline bool link_is_listed(const struct link *link)
{
    return link->next != NULL;
}

/* Does nothing to a link that is in no list. */
static inline void link_remove(struct link *link)
{
    if (!link_is_listed(link))
        return;
    link->previous->next = link->next;
    link->next->previous = link->previous;
    link->previous = link->next = NULL;
}

/* Moves `link` to the end of `list`, from wherever it was. */
static inline void list_append(struct link *list, struct link *link)
{
    link_remove(link);
    link->previous = list->previous;
    link->next = list;
    list->previous->next = link;
    list->previous = link;
}

/* Removes and returns the first link, or NULL. */
static inline struct link *list_shift(struct link *list)
{
    struct link *first = list->next;

    if (first == list)
        return NULL;
    list->next = first->next;
    first->next->previous = list;
    first->previous = first->next = NULL;
    return first;
}

/* Moves everything in `from` to the uninitialised `to`. Shifting from `to` is then a safe way to
 * visit items whose visit may remove any other. */
static inline void list_move(struct link *to, struct link *from)
{
    list_init(to);
    if (list_is_empty(from))
        return;
    *to = *from;
    to->next->previous = to->previous->next = to;
    list_init(from);
}
