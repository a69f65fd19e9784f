/* proxy/export/courier.h: the confined helper that delivers batches of records to one sink. */
#pragma once

#include "base/error.h"

/* Runs until the keeper closes the channel. See keeper/courier_order.h. */
bool courier_main(struct error *err);
