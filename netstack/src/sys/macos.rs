//! macOS.

use std::path::{Path, PathBuf};

use smoltcp::wire::Icmpv4Packet;
use socket2::Socket;

/// What to do if the host refuses an unprivileged ICMP socket.
pub(crate) const PING_ADVICE: &str = "check that no sandbox profile forbids ICMP sockets";

/// Room for a few of the largest datagrams.
const DATAGRAM_BUFFER: usize = 256 << 10;

/// The ICMP message in what a ping socket has read, which here starts with the IP header. The socket
/// sends `ident` unchanged, and also reads what its peer sends to every other program.
pub(crate) fn icmp_message(datagram: &[u8], ident: u16) -> Option<&[u8]> {
    let message = datagram.get(usize::from(datagram.first()? & 0x0f) * 4..)?;
    (Icmpv4Packet::new_checked(message).ok()?.echo_ident() == ident).then_some(message)
}

/// The file that says where to ask about `name`: that of its closest domain, as in resolver(5).
pub(crate) fn resolver_file(name: &str) -> PathBuf {
    closest_domain("/etc/resolver".as_ref(), name).unwrap_or_else(|| "/etc/resolv.conf".into())
}

/// The guest chooses the name, so it is compared with the files, and never made into a path.
fn closest_domain(folder: &Path, name: &str) -> Option<PathBuf> {
    let name = format!(".{name}");
    let domains = folder.read_dir().ok()?.flatten().filter(|file| {
        name.ends_with(&format!(".{}", file.file_name().to_ascii_lowercase().display()))
    });
    domains.max_by_key(|file| file.file_name().len()).map(|file| file.path())
}

/// A datagram that is larger than its socket's buffer is refused, and that starts at 9 KiB or less.
pub(crate) fn widen(socket: &Socket) {
    let _ = socket.set_send_buffer_size(DATAGRAM_BUFFER);
    let _ = socket.set_recv_buffer_size(DATAGRAM_BUFFER);
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Type};

    use super::*;

    #[test]
    fn only_the_replies_to_the_guests_own_ping_are_taken() {
        let reply = [0, 0, 0, 0, 0x12, 0x34, 0, 1, b'x'];
        let with_options = [&[0x46; 24][..], &reply].concat();
        assert_eq!(icmp_message(&with_options, 0x1234), Some(&reply[..]));
        assert_eq!(icmp_message(&with_options, 0x1235), None);
        assert!((0..32).all(|len| icmp_message(&with_options[..len], 0x1234).is_none()));
    }

    #[test]
    fn a_name_is_asked_of_the_servers_of_its_closest_domain() {
        let folder = tempfile::tempdir().unwrap();
        let file = |domain| folder.path().join(domain);
        ["test", "Corp.test"].map(file).iter().for_each(|path| std::fs::write(path, "").unwrap());
        let closest = |name| closest_domain(folder.path(), name);
        assert_eq!(closest("_ldap._tcp.corp.test"), Some(file("Corp.test")));
        assert_eq!(closest("notcorp.test"), Some(file("test")));
        assert_eq!(closest("a.example"), None);
    }

    #[test]
    fn a_widened_socket_has_room_for_the_largest_datagram() {
        let socket = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        socket.set_send_buffer_size(9216).unwrap();
        widen(&socket);
        assert!(socket.send_buffer_size().unwrap() > crate::MTU.into());
    }
}
