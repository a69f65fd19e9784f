/* keeper/admin_calls.h: what the admin API answers, apart from how it is served. */
#pragma once

#include "base/error.h"

struct evhttp_request;
struct keeper;

void admin_answer(struct keeper *keeper, struct evhttp_request *request);

/* Answers with a problem document (RFC 9457). */
PRINTF_LIKE(3, 4)
void admin_refuse(struct evhttp_request *request, int status, const char *format, ...);
