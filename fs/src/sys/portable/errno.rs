//! The guest is Linux, whose errors have other numbers than the host's.

use rustix::io::Errno;

use super::host;

const EIO: i32 = 5;

/// Linux, `include/uapi/asm-generic/errno-base.h` and `errno.h`.
pub(super) const NUMBERS: [(Errno, i32); 37] = [
    (Errno::PERM, 1),
    (Errno::NOENT, 2),
    (Errno::INTR, 4),
    (Errno::NXIO, 6),
    (Errno::TOOBIG, 7),
    (Errno::BADF, 9),
    (Errno::AGAIN, 11),
    (Errno::NOMEM, 12),
    (Errno::ACCESS, 13),
    (Errno::BUSY, 16),
    (Errno::EXIST, 17),
    (Errno::XDEV, 18),
    (Errno::NODEV, 19),
    (Errno::NOTDIR, 20),
    (Errno::ISDIR, 21),
    (Errno::INVAL, 22),
    (Errno::NFILE, 23),
    (Errno::MFILE, 24),
    (Errno::TXTBSY, 26),
    (Errno::FBIG, 27),
    (Errno::NOSPC, 28),
    (Errno::ROFS, 30),
    (Errno::MLINK, 31),
    (Errno::RANGE, 34),
    (Errno::NAMETOOLONG, 36),
    (Errno::NOSYS, 38),
    (Errno::NOTEMPTY, 39),
    (Errno::LOOP, 40),
    (host::NO_XATTR, 61),
    (Errno::PROTO, 71),
    (Errno::OVERFLOW, 75),
    (Errno::ILSEQ, 84),
    (Errno::NOTSUP, 95),
    (Errno::OPNOTSUPP, 95),
    (Errno::TIMEDOUT, 110),
    (Errno::STALE, 116),
    (Errno::DQUOT, 122),
];

/// The number by which the guest knows `error`.
pub fn guest_errno(error: Errno) -> i32 {
    NUMBERS.iter().find(|(known, _)| *known == error).map_or(EIO, |&(_, number)| number)
}
