/* base/clock.h: the time, in milliseconds. */
#pragma once

#include <stdint.h>

/* Since 1970. It can jump, so it is for records and expiry dates only. */
int64_t clock_wall_ms(void);

/* Since some fixed moment, never going back. */
int64_t clock_steady_ms(void);
