/* policy/classify.h: which addresses a sandbox may be connected to. */
#pragma once

#include "base/address.h"

enum address_class {
    ADDRESS_LOCAL,   /* loopback, link-local, metadata, multicast: no policy can grant these */
    ADDRESS_PRIVATE, /* not routed on the internet: a rule's `addresses` can grant these */
    ADDRESS_PUBLIC,
};

/* An IPv6 address that carries an IPv4 one is never classed more kindly than what it carries. */
enum address_class address_classify(const struct ip *ip);

/* The IPv4 address inside a mapped, compatible, translated, NAT64, 6to4 or Teredo address. */
bool address_embedded(const struct ip *ip, struct ip *out);
