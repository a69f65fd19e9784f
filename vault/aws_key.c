#include "vault/aws_key.h"

#include "base/arena.h"

#include <stdlib.h>

enum {
    SHORTEST_SECRET_KEY = 8, /* a shorter one could not be masked */
};

/* Other makers' S3 servers have keys of their own shapes, so little more can be asked. */
static bool is_word(struct span text, const char *forbidden)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.ptr[i] <= ' ' || text.ptr[i] > '~' || strchr(forbidden, text.ptr[i]))
            return false;
    return true;
}

static bool is_valid(const struct aws_key *key)
{
    return key->id.len && is_word(key->id, ":/,") && key->secret.len >= SHORTEST_SECRET_KEY &&
           is_word(key->secret, ":") && is_word(key->token, "");
}

bool aws_key_parse(struct span value, struct aws_key *key)
{
    struct span rest;

    span_cut(value, ':', &key->id, &rest);
    span_cut(rest, ':', &key->secret, &key->token);
    return is_valid(key);
}

bool aws_key_check(const struct secret *value, const char *name, struct error *err)
{
    struct aws_key key;

    return aws_key_parse(secret_reveal(value), &key) ||
           fail_usage(
               err,
               "%s does not fit the type aws: give KEY_ID:SECRET or KEY_ID:SECRET:SESSION_TOKEN, "
               "with no spaces and a secret of 8 characters or more",
               name);
}

struct secret *aws_key_join(const struct aws_key *key)
{
    const struct span parts[] = {key->id, SPAN(":"), key->secret, SPAN(":"), key->token};
    struct arena arena = {0};
    struct secret *value =
        is_valid(key) ? secret_new(arena_join(&arena, parts, key->token.len ? 5 : 3)) : NULL;

    arena_free(&arena);
    return value;
}

struct secret *aws_key_from_environment(struct error *err)
{
    struct secret *value = aws_key_join(&(struct aws_key){
        .id = span_trim(span_of(getenv("AWS_ACCESS_KEY_ID"))),
        .secret = span_trim(span_of(getenv("AWS_SECRET_ACCESS_KEY"))),
        .token = span_trim(span_of(getenv("AWS_SESSION_TOKEN"))),
    });

    if (!value)
        error_set(err, ERROR_USAGE,
                  "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to the two parts of one key");
    return value;
}
