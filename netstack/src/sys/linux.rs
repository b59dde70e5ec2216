//! Linux.

/// What to do if the host refuses an unprivileged ICMP socket.
pub(crate) const PING_ADVICE: &str = "add the user's group to the sysctl net.ipv4.ping_group_range";

/// The ICMP message in what a ping socket has read, which here is all of it.
pub(crate) fn icmp_message(datagram: &[u8]) -> Option<&[u8]> {
    Some(datagram)
}
