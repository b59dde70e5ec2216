//! A DNS server that remembers what it was asked.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::{A, CNAME};
use hickory_proto::rr::{Name, RData, Record, RecordType};
use rustix::net::{Shutdown, shutdown};

use crate::{Machine, Server};

/// Serves UDP and TCP until dropped. A name with no record does not exist.
pub struct NameServer {
    zone: Arc<Mutex<Zone>>,
    udp: Arc<UdpSocket>,
    _tcp: Server,
}

#[derive(Default)]
struct Zone {
    records: Vec<Record>,
    queries: Vec<String>,
}

impl NameServer {
    /// Listens on port 53 of `address`.
    pub fn start(machine: &Machine, address: Ipv4Addr) -> Self {
        let zone = Arc::<Mutex<Zone>>::default();
        let udp = Arc::new(machine.run(|| UdpSocket::bind((address, 53))).expect("bind port 53"));
        let socket = Arc::clone(&udp);
        let udp_zone = Arc::clone(&zone);
        let tcp_zone = Arc::clone(&zone);
        thread::spawn(move || {
            let mut query = [0; 4096];
            while let Ok((len, _, Some(from))) =
                rustix::net::recvfrom(&socket, &mut query, rustix::net::RecvFlags::empty())
            {
                if let Some(reply) = lock(&udp_zone).answer(&query[..len], true) {
                    let _ = rustix::net::sendto(
                        &socket,
                        &reply,
                        rustix::net::SendFlags::empty(),
                        &from,
                    );
                }
            }
        });
        let tcp = Server::start(machine.listen((address, 53).into()), move |mut stream| {
            loop {
                let mut len = [0; 2];
                stream.read_exact(&mut len)?;
                let mut query = vec![0; u16::from_be_bytes(len).into()];
                stream.read_exact(&mut query)?;
                let reply = lock(&tcp_zone).answer(&query, false).unwrap_or_default();
                let len = u16::try_from(reply.len()).expect("a message is under 64 KiB");
                stream.write_all(&[&len.to_be_bytes(), &reply[..]].concat())?;
            }
        });
        Self { zone, udp, _tcp: tcp }
    }

    /// Makes `addresses` the only records of `name`, which may start with `*`.
    pub fn point(&self, name: &str, addresses: &[Ipv4Addr]) {
        lock(&self.zone).records.retain(|record| record.name != absolute(name));
        for &address in addresses {
            self.add(name, RData::A(A(address)));
        }
    }

    /// Makes `name` an alias of `target`.
    pub fn alias(&self, name: &str, target: &str) {
        self.add(name, RData::CNAME(CNAME(absolute(target))));
    }

    /// Adds a record of any type.
    pub fn add(&self, name: &str, data: RData) {
        lock(&self.zone).records.push(Record::from_rdata(absolute(name), 1, data));
    }

    /// The name in each query so far, in order, without its trailing dot.
    pub fn queries(&self) -> Vec<String> {
        lock(&self.zone).queries.clone()
    }
}

impl Drop for NameServer {
    fn drop(&mut self) {
        // Linux reports an error for an unconnected socket, but still wakes its reader.
        let _ = shutdown(&self.udp, Shutdown::Read);
    }
}

impl Zone {
    fn answer(&mut self, query: &[u8], is_udp: bool) -> Option<Vec<u8>> {
        let query = Message::from_vec(query).ok()?;
        let question = query.queries.first()?;
        self.queries.push(question.name.to_ascii().trim_end_matches('.').to_owned());

        let wildcard = question.name.clone().into_wildcard();
        if self.records.iter().all(|it| it.name != question.name) {
            let covering = self.records.iter().filter(|it| it.name == wildcard);
            let copies: Vec<_> = covering
                .map(|it| Record::from_rdata(question.name.clone(), 1, it.data.clone()))
                .collect();
            self.records.extend(copies);
        }
        let mut reply = Message::response(query.metadata.id, OpCode::Query);
        reply.metadata.recursion_available = true;
        reply.add_query(question.clone());
        let records = |name: &Name, kind| -> Vec<_> {
            self.records.iter().filter(|r| r.name == *name && r.record_type() == kind).collect()
        };
        let mut name = &question.name;
        while question.query_type != RecordType::CNAME
            && let Some(&alias) = records(name, RecordType::CNAME).first()
            && let RData::CNAME(CNAME(target)) = &alias.data
        {
            reply.add_answer(alias.clone());
            name = target;
        }
        reply.add_answers(records(name, question.query_type).into_iter().cloned());
        if !self.records.iter().any(|record| record.name == *name) {
            reply.metadata.response_code = ResponseCode::NXDomain;
        }
        let whole = reply.to_vec().ok()?;
        let fits = !is_udp || whole.len() <= query.max_payload().into();
        if fits { Some(whole) } else { reply.truncate().to_vec().ok() }
    }
}

fn absolute(name: &str) -> Name {
    Name::from_ascii(format!("{name}.")).expect("a valid name")
}

fn lock(zone: &Mutex<Zone>) -> MutexGuard<'_, Zone> {
    zone.lock().expect("the name server has not panicked")
}
