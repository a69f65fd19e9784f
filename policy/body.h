/* policy/body.h: as much of a request's body as has come, with its Content-Encoding undone. */
#pragma once

#include "base/span.h"

enum body_state {
    BODY_WHOLE,
    BODY_PARTIAL,   /* more is on its way */
    BODY_TOO_LARGE, /* there is more, and it will not be held */
    BODY_UNREADABLE,
};

/* The zero value is an empty body. */
struct body {
    enum body_state state;
    struct span text;
    const char *problem; /* a static phrase, for BODY_UNREADABLE */
};
