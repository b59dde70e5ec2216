//! The host's own resolver.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::time::{Duration, Instant};

use dns_lookup::{AddrInfoHints, LookupErrorKind, SockType};
use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::Name;

use super::{Address, Answer, Question, ResolveError, Resolver};
use crate::sys;

const TIMEOUT: Duration = Duration::from_secs(2);
/// The size that avoids IP fragmentation on nearly every path.
const UDP_PAYLOAD: u16 = 1232;

/// Finds addresses with `getaddrinfo`, so that `/etc/hosts` and split DNS hold, and other records
/// at the servers in `/etc/resolv.conf`. It keeps nothing, so a change to either acts at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemResolver;

impl Resolver for SystemResolver {
    fn look_up(&self, question: &Question) -> Answer {
        let answer = match question {
            Question::Addresses(name) => {
                addresses(name).map(|found| Answer::Addresses(found.into()))
            }
            Question::Records(name, kind) => records(name, *kind).map(Answer::Records),
        };
        answer.unwrap_or_else(Answer::Failed)
    }
}

fn addresses(name: &str) -> Result<Vec<Address>, ResolveError> {
    let hints = AddrInfoHints { socktype: SockType::Stream.into(), ..Default::default() };
    let found =
        dns_lookup::getaddrinfo(Some(name), None, Some(hints)).map_err(|error| {
            match error.kind() {
                LookupErrorKind::NoName => ResolveError::NoSuchName,
                LookupErrorKind::NoData => ResolveError::NoAddress,
                _ => failed(error.into()),
            }
        })?;
    let interfaces = if_addrs::get_if_addrs().map_err(failed)?;
    let is_own = |ip: IpAddr| interfaces.iter().any(|own| own.ip() == ip.to_canonical());
    let ips = found.flatten().map(|entry| entry.sockaddr.ip());
    let found: Vec<_> = ips.map(|ip| Address { ip, is_own: is_own(ip) }).collect();
    if found.is_empty() { Err(ResolveError::NoAddress) } else { Ok(found) }
}

fn records(name: &str, record_type: u16) -> Result<Vec<u8>, ResolveError> {
    let query = query(name, record_type).map_err(failed)?;
    let mut outcome = Err(io::ErrorKind::NotFound.into());
    for server in
        name_servers(&std::fs::read_to_string(sys::resolver_file(name)).unwrap_or_default())
    {
        outcome = ask(server, &query);
        if outcome.is_ok() {
            break;
        }
    }
    outcome.map_err(failed)
}

fn failed(error: io::Error) -> ResolveError {
    ResolveError::Failed(error.to_string())
}

/// As resolv.conf(5) has it: the first three, or else the local machine. macOS adds `port`.
fn name_servers(config: &str) -> Vec<SocketAddr> {
    let values = |key| {
        config.lines().filter_map(move |line| line.strip_prefix(key)?.split_whitespace().next())
    };
    let port = values("port").find_map(|port| port.parse().ok()).unwrap_or(53);
    // Only the system can turn the zone of a link-local address, as in `fe80::1%en0`, into a number.
    let is_address =
        |text: &&str| text.split('%').next().is_some_and(|ip| ip.parse::<IpAddr>().is_ok());
    let server = |text: &str| (text, port).to_socket_addrs().ok()?.next();
    let mut servers: Vec<_> =
        values("nameserver").filter(is_address).filter_map(server).take(3).collect();
    if servers.is_empty() {
        servers.push((Ipv4Addr::LOCALHOST, port).into());
    }
    servers
}

fn query(name: &str, record_type: u16) -> io::Result<Message> {
    let [a, b, ..] = RandomState::new().hash_one(name).to_le_bytes();
    let name = Name::from_labels(name.split('.').map(str::as_bytes)).map_err(io::Error::other)?;
    let mut edns = Edns::new();
    edns.set_max_payload(UDP_PAYLOAD);
    let mut query = Message::new(u16::from_le_bytes([a, b]), MessageType::Query, OpCode::Query);
    query.metadata.recursion_desired = true;
    query.add_query(Query::query(name, record_type.into())).set_edns(edns);
    Ok(query)
}

fn ask(server: SocketAddr, query: &Message) -> io::Result<Vec<u8>> {
    let request = query.to_vec().map_err(io::Error::other)?;
    let mut reply = ask_by_udp(server, &request)?;
    // The TC bit is read raw, since a truncated message need not parse (RFC 1035, section 4.1.1).
    if reply.get(2).is_some_and(|flags| flags & 0x02 != 0) {
        reply = ask_by_tcp(server, &request)?;
    }
    let response = Message::from_vec(&reply).map_err(io::Error::other)?;
    match response.metadata.response_code {
        ResponseCode::NoError | ResponseCode::NXDomain if response.queries == query.queries => {
            Ok(reply)
        }
        code => Err(io::Error::other(format!("{server} gave no usable answer ({code})"))),
    }
}

fn ask_by_udp(server: SocketAddr, request: &[u8]) -> io::Result<Vec<u8>> {
    let socket = match server {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?,
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))?,
    };
    socket.connect(server)?;
    socket.set_read_timeout(Some(TIMEOUT))?;
    socket.send(request)?;
    let deadline = Instant::now() + TIMEOUT;
    let mut reply = vec![0; u16::MAX.into()];
    while Instant::now() < deadline {
        let len = socket.recv(&mut reply)?;
        if reply[..len].get(..2) == request.get(..2) {
            return Ok(reply[..len].to_vec());
        }
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn ask_by_tcp(server: SocketAddr, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut stream = TcpStream::connect_timeout(&server, TIMEOUT)?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    let len = u16::try_from(request.len()).map_err(io::Error::other)?;
    stream.write_all(&[&len.to_be_bytes(), request].concat())?;
    let mut len = [0; 2];
    stream.read_exact(&mut len)?;
    let mut reply = vec![0; u16::from_be_bytes(len).into()];
    stream.read_exact(&mut reply)?;
    Ok(reply)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn servers_may_have_a_zone_and_a_port_but_no_name() {
        let servers =
            |config| name_servers(config).iter().map(|s| s.to_string()).collect::<Vec<_>>();
        let config = "# port 1\nnameserver localhost\nnameserver fe80::1%1\nnameserver 192.0.2.1";
        assert_eq!(servers(config), ["[fe80::1%1]:53", "192.0.2.1:53"]);
        assert_eq!(servers("port 5353"), ["127.0.0.1:5353"]);
    }
}
