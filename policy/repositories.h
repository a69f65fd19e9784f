/* policy/repositories.h: which repositories a policy uses a GitHub App for. */
#pragma once

#include "policy/policy.h"

/* The scope of the credential's tokens, for the caller to free: OWNER/NAME in lower case, sorted,
 * with spaces between. A half that has a wildcard is a lone star. It is empty, for no narrowing, if
 * the credential is of another type, or none of the policy's own rules names it with a repository.
 */
char *policy_repositories(const struct policy *policy, const struct credential *credential);
