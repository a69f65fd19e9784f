/* certs/wipe.h: keeps private keys out of freed memory.
 *
 * OpenSSL holds a key in the locked arena, but its encoders and decoders pass it through ordinary
 * memory, which they free as it is. */
#pragma once

#include <stdbool.h>

/* Has OpenSSL wipe all that it frees, for a process that handles the CA's key. It must come before
 * the first use of OpenSSL or of a secret, and is false otherwise. Calling it again is fine. */
bool wipe_openssl_memory(void);
