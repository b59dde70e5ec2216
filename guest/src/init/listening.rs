//! The TCP ports that programs in the guest listen on.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

/// The state `TCP_LISTEN`, as the kernel prints it.
const LISTEN: &str = "0A";

pub fn read() -> Vec<SocketAddr> {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().flat_map(File::open);
    // The kernel lists those that listen first, so a busy server's connections are not read.
    let listeners =
        |table| BufReader::new(table).lines().skip(1).map_while(|line| listener(&line.ok()?));
    tables.flat_map(listeners).collect()
}

fn listener(line: &str) -> Option<SocketAddr> {
    let mut fields = line.split_whitespace().skip(1);
    let (address, port) = fields.next()?.split_once(':')?;
    fields.nth(1).filter(|&state| state == LISTEN)?;
    // It is printed as words of 32 bits, in the machine's byte order.
    let mut bytes = Vec::new();
    for start in (0..address.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let address = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(address, u16::from_str_radix(port, 16).ok()?))
}
