//! The addresses of the virtual link.
//!
//! All lie in 198.18.0.0/15, which RFC 2544 sets aside for benchmarks. It is not routed, and
//! neither Docker nor company networks draw on it.

use std::net::Ipv4Addr;

/// The guest's address.
pub const GUEST_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 2);
/// The guest's default gateway and DNS server.
pub const GATEWAY_IP: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);
/// The length of the prefix that the guest and its gateway share.
pub const PREFIX_LEN: u8 = 30;
/// The guest's hardware address.
pub const GUEST_MAC: [u8; 6] = [0x02, 0x63, 0x6c, 0x61, 0x77, 0x02];
/// The largest IP packet on the link. A frame is up to 14 bytes longer.
pub const MTU: u16 = 65520;
/// The name under which a rule can open the host's loopback.
pub const HOST_NAME: &str = "host.clawk.internal";

pub(crate) const GATEWAY_MAC: [u8; 6] = [0x02, 0x63, 0x6c, 0x61, 0x77, 0x01];
/// The first of the addresses that stand for names.
pub(crate) const FIRST_SYNTHETIC: Ipv4Addr = Ipv4Addr::new(198, 19, 0, 1);

/// Whether `address` means something only on the virtual link.
pub(crate) fn is_virtual(address: Ipv4Addr) -> bool {
    matches!(address.octets(), [198, 18, 0, 0..4] | [198, 19, _, _])
}
