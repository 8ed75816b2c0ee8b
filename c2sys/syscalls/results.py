"""What a syscall's result says: the error that it names, or the bytes that it moved."""

import errno

LARGEST_ERRNO = 4095

# The result of each of these is a number of bytes: taken from a descriptor, given to one, or passed between two.
READS = frozenset({"read", "pread64", "readv", "preadv", "preadv2", "recv", "recvfrom", "recvmsg", "mq_timedreceive"})
WRITES = frozenset({"write", "pwrite64", "writev", "pwritev", "pwritev2", "send", "sendto", "sendmsg", "vmsplice"})
COPIES = frozenset({"sendfile", "sendfile64", "splice", "tee", "copy_file_range"})
MOVES_BYTES = READS | WRITES | COPIES | {"msgrcv", "process_vm_readv", "process_vm_writev"}
# These move bytes too, but their result does not say how many.
MOVES_UNKNOWN_BYTES = frozenset({"sendmmsg", "recvmmsg", "mq_timedsend", "msgsnd"})

# Where a number has two names, the kernel's own.
_NAMES = dict(errno.errorcode) | {
    errno.EAGAIN: "EAGAIN",
    errno.EDEADLK: "EDEADLK",
    errno.EOPNOTSUPP: "EOPNOTSUPP",
    524: "ENOTSUPP",
}


def is_error(result: int) -> bool:
    return -LARGEST_ERRNO <= result < 0


def errno_name(number: int) -> str:
    """Name an error: `ENOENT` for 2, and `errno_NUMBER` for one that has no name."""
    return _NAMES.get(number) or f"errno_{number}"
