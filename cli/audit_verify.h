/* cli/audit_verify.h: the `audit` commands that deal in signatures. cli/audit.c lists them. */
#pragma once

#include "cli/args.h"

int audit_verify_command(const struct args *args, struct error *err);
int audit_key_command(const struct args *args, struct error *err);
int audit_checkpoint_command(const struct args *args, struct error *err);
