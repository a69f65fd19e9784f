#include "proxy/inspect.h"

#include "proxy/worker.h"

#include <stdlib.h>

static bool read_content(struct passage *passage, struct hold *hold, struct content *content,
                         unsigned needs)
{
    struct body body = hold_read(hold, passage->client->worker->settings.limits.rule_body_size);
    size_t before = content->size;
    bool enough = content_read(content, needs, &passage->request, &body);

    hold_keep(hold, content->size - before);
    return enough;
}

struct decision inspect_decide(struct passage *passage, struct hold *hold, struct content **content)
{
    for (;;) {
        struct decision decision = policy_decide(passage->sandbox->grant.policy, &passage->request);

        if (decision.needs && !*content)
            passage->request.content = *content = xcalloc(1, sizeof **content);
        if (!decision.needs || !read_content(passage, hold, *content, decision.needs))
            return decision;
    }
}

void inspect_free(struct content *content)
{
    if (content)
        content_free(content);
    free(content);
}
