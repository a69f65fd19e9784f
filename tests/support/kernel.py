"""Makes the kernel seem to lack something, as an older one or a container's would."""

import errno
import socket

from .product import PYTHON

NETLINK_NETFILTER = 12
CLONE_NEWUSER = 0x10000000

WRAPPER = """
import ctypes, os, sys
call, code, conditions = {!r}
seccomp = ctypes.CDLL("libseccomp.so.2")
seccomp.seccomp_init.restype = ctypes.c_void_p
rules = ctypes.c_void_p(seccomp.seccomp_init(0x7fff0000))
class Compare(ctypes.Structure):
    _fields_ = [("argument", ctypes.c_uint), ("operator", ctypes.c_int),
                ("mask", ctypes.c_uint64), ("value", ctypes.c_uint64)]
compares = (Compare * len(conditions))(*((at, 7, mask, value) for at, mask, value in conditions))
number = seccomp.seccomp_syscall_resolve_name(call.encode())
assert seccomp.seccomp_rule_add_array(rules, 0x50000 | code, number, len(compares), compares) == 0
assert seccomp.seccomp_load(rules) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


def refusing(call, code, *conditions):
    """An argv prefix under which `call` fails. A condition is (argument, mask, value)."""
    return [PYTHON, "-I", "-S", "-c", WRAPPER.format((call, code, conditions))]


NO_NFTABLES = refusing("socket", errno.EPROTONOSUPPORT,
                       (0, 0xffff, int(socket.AF_NETLINK)), (2, 0xffff, NETLINK_NETFILTER))
NO_USER_NAMESPACES = refusing("clone", errno.EPERM, (0, CLONE_NEWUSER, CLONE_NEWUSER))
NO_MOUNT_API = refusing("fsopen", errno.ENOSYS)
NO_LANDLOCK = refusing("landlock_create_ruleset", errno.ENOSYS)
