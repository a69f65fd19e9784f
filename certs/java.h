/* certs/java.h: a trust store for Java.
 *
 * The format is JKS: every Java reads it, with or without the password, and it holds certificates
 * as they are. OpenSSL 3.0 cannot mark an entry of a PKCS #12 file as trusted in Java's way. */
#pragma once

#include "base/buffer.h"

/* `certificates` is DER, back to back. The password is Java's usual `changeit`. */
void java_trust_store(struct buffer *out, struct span certificates);
