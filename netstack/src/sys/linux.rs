//! Linux.

use std::path::PathBuf;

use socket2::Socket;

/// What to do if the host refuses an unprivileged ICMP socket.
pub(crate) const PING_ADVICE: &str = "add the user's group to the sysctl net.ipv4.ping_group_range";

/// The ICMP message in what a ping socket has read, which here is all of it. The kernel
/// passes on only the replies to that socket.
pub(crate) fn icmp_message(datagram: &[u8], _ident: u16) -> Option<&[u8]> {
    Some(datagram)
}

/// The file that says where to ask about `name`.
pub(crate) fn resolver_file(_name: &str) -> PathBuf {
    "/etc/resolv.conf".into()
}

/// A socket's buffers hold the largest datagram as they are.
pub(crate) fn widen(_socket: &Socket) {}
