/* policy/content/content.h: what a request carries, as a list of acts for rules to judge.
 *
 * The decision itself reads no body. It says which topics it `needs`; the caller fills those in
 * here, sets `request.content`, and asks again. */
#pragma once

#include "base/arena.h"
#include "policy/body.h"

enum {
    CONTENT_MAX_ACTS = 10000, /* refs in a push, calls in a batch, root fields */
    CONTENT_MAX_NAME = 1024,
};

/* The keys of a rule that look at these acts. */
enum dialect {
    DIALECT_NONE,
    DIALECT_GIT,
    DIALECT_MCP,
    DIALECT_JSONRPC,
    DIALECT_GRAPHQL,
};

enum topic {
    TOPIC_PUSH,
    TOPIC_LFS,
    TOPIC_RPC,
    TOPIC_GRAPHQL,
    TOPIC_COUNT,
};

enum act_kind {
    ACT_UNREADABLE, /* `name` says why */
    ACT_TOO_LARGE,

    ACT_FETCH,
    ACT_PUSH, /* all of pushing that changes no ref: the list of refs, LFS uploads and locks */
    ACT_UPDATE_REF,
    ACT_DELETE_REF,

    ACT_CALL,
    ACT_TOOL_CALL,
    ACT_TOOL_OFFER, /* no request: whether some call of this tool could be allowed */
    ACT_SESSION,    /* MCP's own: an answer to the server, its event stream, the session's end */

    ACT_QUERY,
    ACT_MUTATION,
    ACT_SUBSCRIPTION,
};

struct act {
    enum act_kind kind;
    struct span name; /* a ref, method, tool or root field; it has no control character */
    const struct json_node *arguments, *id;
};

/* How sure it is that the request belongs to a topic's protocol. */
enum likeness {
    LIKENESS_NONE,
    LIKENESS_BODY,   /* it has a body, which looks like something else */
    LIKENESS_HIDDEN, /* it could, unseen: a WebSocket, a multipart body, a stored query */
    LIKENESS_CERTAIN,
};

/* Unless the likeness is none, there is an act. An unreadable one is the only one. */
struct sense {
    bool known;
    enum likeness likeness;
    const struct act *acts;
    size_t count;
    size_t batch; /* how many requests came in one JSON array, or 0 */
};

/* The zero value knows nothing. It borrows nothing from the body. */
struct content {
    struct sense senses[TOPIC_COUNT];
    bool reports_status, has_side_band; /* what a pushing git can be told */
    const struct json_node *json;
    size_t size; /* roughly, of all that it keeps */
    struct arena arena;
};

struct request;

/* Reads the topics whose bits are in `needs`. False if one needs more than a partial body holds:
 * call again with more. */
bool content_read(struct content *content, unsigned needs, const struct request *request,
                  const struct body *body);

void content_free(struct content *content);

static inline bool act_is_unreadable(const struct act *act)
{
    return act->kind == ACT_UNREADABLE || act->kind == ACT_TOO_LARGE;
}

static inline bool act_is_about_tool(const struct act *act)
{
    return act->kind == ACT_TOOL_CALL || act->kind == ACT_TOOL_OFFER;
}

bool request_accepts(const struct request *request, struct span type);

/* Whether the head alone shows MCP's event stream, or the end of a session. */
bool request_is_mcp_session(const struct request *request);
