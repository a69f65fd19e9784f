/* audit/stand_in.h: keeps placeholders and sandbox tokens, which a sandbox may put anywhere, out of
 * the log. */
#pragma once

#include "base/span.h"

/* Stars them out of `copy`, which holds the first `len` bytes of `text`. One that straddles the cut
 * is found too. */
void stand_ins_star_out(char *copy, size_t len, struct span text);
