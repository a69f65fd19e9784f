/* proxy/clerk/clerk.h: a clerk's process. keeper/clerk_order.h has what it is told. */
#pragma once

#include "keeper/clerk_order.h"

bool clerk_main(bool keeps_file, struct error *err);
