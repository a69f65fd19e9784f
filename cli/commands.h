/* cli/commands.h: the command tables, one for each file, in the order of the help. */
#pragma once

#include "cli/args.h"

#define COMMAND_TABLES(X)                                                                          \
    X(run)                                                                                         \
    X(serve)                                                                                       \
    X(sandbox)                                                                                     \
    X(attach)                                                                                      \
    X(env)                                                                                         \
    X(reload)                                                                                      \
    X(approve)                                                                                     \
    X(secret)                                                                                      \
    X(vault)                                                                                       \
    X(ca)                                                                                          \
    X(init)                                                                                        \
    X(trust)                                                                                       \
    X(policy)                                                                                      \
    X(audit)                                                                                       \
    X(usage)                                                                                       \
    X(doctor)                                                                                      \
    X(export)                                                                                      \
    X(mint)                                                                                        \
    X(worker)

#define DECLARE_COMMANDS(name) extern const struct command name##_commands[];
COMMAND_TABLES(DECLARE_COMMANDS)
#undef DECLARE_COMMANDS
