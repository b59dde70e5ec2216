//! macOS.

/// What to do if the host refuses an unprivileged ICMP socket.
pub(crate) const PING_ADVICE: &str = "check that no sandbox profile forbids ICMP sockets";

/// The ICMP message in what a ping socket has read, which here starts with the IP header.
pub(crate) fn icmp_message(datagram: &[u8]) -> Option<&[u8]> {
    datagram.get(usize::from(datagram.first()? & 0x0f) * 4..)
}
