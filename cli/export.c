/* cli/export.c: the hidden commands of the helpers that show other systems what keysluice does. */
#include "cli/commands.h"
#include "keeper/courier_order.h"
#include "keeper/metrics.h"
#include "proxy/export/courier.h"
#include "proxy/export/exporter.h"

static int run_courier(const struct args *args, struct error *err)
{
    (void)args;
    return courier_main(err) ? 0 : (int)err->kind;
}

static int run_exporter(const struct args *args, struct error *err)
{
    (void)args;
    return exporter_main(err) ? 0 : (int)err->kind;
}

const struct command export_commands[] = {
    {.name = COURIER_COMMAND, .run = run_courier},
    {.name = EXPORTER_COMMAND, .run = run_exporter},
    {0},
};
