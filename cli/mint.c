/* cli/mint.c: the hidden command by which the keeper has a token fetched. */
#include "proxy/mint/mint.h"
#include "cli/commands.h"
#include "keeper/mint_order.h"

static int run_mint(const struct args *args, struct error *err)
{
    (void)args;
    return mint_main(err) ? 0 : (int)err->kind;
}

const struct command mint_commands[] = {
    {.name = MINT_COMMAND, .run = run_mint},
    {0},
};
