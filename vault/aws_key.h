/* vault/aws_key.h: the value of a credential of type aws, KEY_ID:SECRET[:TOKEN]. */
#pragma once

#include "base/error.h"
#include "base/secret.h"

/* The parts borrow from the value. The ID is no secret: it is in every signed request. */
struct aws_key {
    struct span id, secret, token;
};

bool aws_key_parse(struct span value, struct aws_key *key);

/* `name` says in the error where the value came from. */
bool aws_key_check(const struct secret *value, const char *name, struct error *err);

/* For the caller to free. `token` may be empty. NULL unless the parts make a valid value. */
struct secret *aws_key_join(const struct aws_key *key);

/* From AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and, if it is set, AWS_SESSION_TOKEN. */
struct secret *aws_key_from_environment(struct error *err);
