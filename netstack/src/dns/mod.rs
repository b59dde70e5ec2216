//! The guest's DNS server.
//!
//! No query is passed on as it is. Only the name and the type leave, and only if the policy lets
//! that name out; every other name is answered from here.

mod records;
mod stream;

use std::net::{Ipv4Addr, Ipv6Addr};

use hickory_proto::op::{Edns, Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::rdata::{A, AAAA, PTR};
use hickory_proto::rr::{self, DNSClass, RData, Record, RecordType};

pub(crate) use self::stream::Stream;
use crate::address::HOST_NAME;
use crate::context::Services;
use crate::denial::Refusal;
use crate::name::Name;
use crate::packet::FlowKey;
use crate::resolve::{Answer, Question, Waiter};
use crate::{Cause, FlowId, Protocol, ResolveError};

pub(crate) const PORT: u16 = 53;
/// A synthetic address stays right whatever the policy or the real address does.
const TTL: u32 = 60;
const UDP_PAYLOAD: u16 = 4096;
/// A query is one name and a few options. This bounds what parsing one can allocate.
const MAX_QUERY: usize = 1024;

/// Where a reply goes.
#[derive(Clone, Copy)]
pub(crate) enum Client {
    Udp(FlowKey),
    Tcp(FlowId),
}

/// A query that has yet to be answered.
pub(crate) struct Request {
    pub(crate) client: Client,
    /// The reply so far: its header and the question.
    reply: Message,
    max_len: u16,
}

pub(crate) enum Outcome {
    Reply(Vec<u8>),
    /// A lookup is under way, and will end in [`Request::finish`].
    Pending,
    /// It was not a query.
    Ignored,
}

pub(crate) fn serve(bytes: &[u8], client: Client, services: &mut Services) -> Outcome {
    let query = match (bytes.len() <= MAX_QUERY).then(|| Message::from_vec(bytes)) {
        Some(Ok(query)) if query.metadata.message_type == MessageType::Query => query,
        _ => return Outcome::Ignored,
    };
    let mut request = Request::new(&query, client);
    let step = match &query.queries[..] {
        _ if query.metadata.op_code != OpCode::Query => Step::Reply(ResponseCode::NotImp),
        [question] if question.query_class == DNSClass::IN => request.plan(question, services),
        [_] => Step::Reply(ResponseCode::Refused),
        _ => Step::Reply(ResponseCode::FormErr),
    };
    match step {
        Step::Reply(code) => Outcome::Reply(request.encode(code)),
        Step::Ask(question) if services.lookups.has_room() => {
            services.lookups.ask(question, Waiter::Request(Box::new(request)));
            Outcome::Pending
        }
        Step::Ask(_) => Outcome::Reply(request.encode(ResponseCode::ServFail)),
    }
}

fn is_for_an_allowed_web_server(name: &Name, services: &Services) -> bool {
    let host = ["_http._tcp.", "_https._tcp."].iter().find_map(|it| name.as_str().strip_prefix(it));
    let host = host.and_then(|host| Name::new(host).ok());
    host.is_some_and(|host| services.control.policy().judge_lookup(&host).is_ok())
}

enum Step {
    Reply(ResponseCode),
    Ask(Question),
}

impl Request {
    fn new(query: &Message, client: Client) -> Self {
        let mut reply = Message::response(query.metadata.id, query.metadata.op_code);
        reply.metadata.recursion_desired = query.metadata.recursion_desired;
        reply.metadata.recursion_available = true;
        reply.add_queries(query.queries.first().cloned());
        if query.edns.is_some() {
            let mut edns = Edns::new();
            edns.set_max_payload(UDP_PAYLOAD);
            reply.set_edns(edns);
        }
        let max_len = match client {
            Client::Udp(_) => query.max_payload().min(UDP_PAYLOAD),
            Client::Tcp(_) => u16::MAX,
        };
        Self { client, reply, max_len }
    }

    fn plan(&mut self, question: &Query, services: &mut Services) -> Step {
        const DONE: Step = Step::Reply(ResponseCode::NoError);
        let Some(name) = to_name(&question.name) else {
            return Step::Reply(ResponseCode::NXDomain);
        };
        if let Some(code) = self.answer_special_use(question, &name) {
            return Step::Reply(code);
        }
        let is_ours = name.as_str() == HOST_NAME;
        match (question.query_type, services.control.policy().judge_lookup(&name)) {
            (RecordType::A, verdict) => {
                self.answer(question, RData::A(A(services.names.address_of(&name))));
                // The lookup tells the guest of a name that does not exist, and the connection
                // that follows finds the real address ready. A refusal is logged at that
                // connection, where its port is known.
                if verdict.is_ok() && !is_ours && !services.proxies.covers(&name) {
                    return Step::Ask(Question::Addresses(name.to_string()));
                }
                DONE
            }
            (RecordType::AAAA, _) => DONE,
            (RecordType::AXFR | RecordType::IXFR, _) => Step::Reply(ResponseCode::Refused),
            _ if is_ours => DONE,
            (kind, Ok(())) => Step::Ask(Question::Records(name.to_string(), kind.into())),
            (RecordType::PTR, _) if name.as_str().ends_with(".arpa") => {
                let known = reversed(&name).and_then(|address| services.names.name_at(address));
                match known.and_then(|name| from_name(&name)) {
                    Some(name) => self.answer(question, RData::PTR(PTR(name))),
                    None => return Step::Reply(ResponseCode::NXDomain),
                }
                DONE
            }
            // Clients ask for these along with the address.
            (RecordType::HTTPS, _) => DONE,
            // So does apt.
            (RecordType::SRV, _) if is_for_an_allowed_web_server(&name, services) => DONE,
            (_, Err(rule)) => {
                let refusal = rule.map_or(Cause::Unlisted.into(), Refusal::from);
                services.control.deny(name.to_string(), PORT, Protocol::Dns, refusal);
                DONE
            }
        }
    }

    /// Answers for the names that mean the same everywhere, whatever the policy says (RFC 6761).
    fn answer_special_use(&mut self, question: &Query, name: &Name) -> Option<ResponseCode> {
        let is_loopback = || reversed(name).is_some_and(|address| address.is_loopback());
        match (name.top_level(), question.query_type) {
            ("localhost", RecordType::A) => self.answer(question, RData::A(A::new(127, 0, 0, 1))),
            ("localhost", RecordType::AAAA) => {
                self.answer(question, RData::AAAA(AAAA(Ipv6Addr::LOCALHOST)));
            }
            ("localhost", _) => {}
            ("invalid", _) => return Some(ResponseCode::NXDomain),
            ("arpa", RecordType::PTR) if is_loopback() => {
                self.answer(question, RData::PTR(PTR(rr::Name::from_ascii("localhost.").ok()?)));
            }
            _ => return None,
        }
        Some(ResponseCode::NoError)
    }

    fn answer(&mut self, question: &Query, data: RData) {
        self.reply.add_answer(Record::from_rdata(question.name.clone(), TTL, data));
    }

    pub(crate) fn finish(mut self, answer: &Answer) -> Vec<u8> {
        let code = match answer {
            Answer::Addresses(_) => ResponseCode::NoError,
            Answer::Records(response) => records::adopt(response, &mut self.reply),
            Answer::Failed(error) => {
                self.reply.answers.clear();
                match error {
                    ResolveError::NoSuchName => ResponseCode::NXDomain,
                    ResolveError::NoAddress => ResponseCode::NoError,
                    ResolveError::Failed(_) => ResponseCode::ServFail,
                }
            }
        };
        self.encode(code)
    }

    fn encode(mut self, code: ResponseCode) -> Vec<u8> {
        self.reply.metadata.response_code = code;
        match self.reply.to_vec() {
            Ok(bytes) if bytes.len() <= self.max_len.into() => return bytes,
            Ok(_) => self.reply.metadata.truncation = true,
            Err(_) => self.reply.metadata.response_code = ResponseCode::ServFail,
        }
        self.reply.answers.clear();
        self.reply.authorities.clear();
        self.reply.to_vec().unwrap_or_default()
    }
}

/// `None` unless it is a host name. On the wire a label may hold any byte, even a dot.
fn to_name(name: &rr::Name) -> Option<Name> {
    let labels = name.iter().map(|label| str::from_utf8(label).ok().filter(|l| !l.contains('.')));
    Name::new(&labels.collect::<Option<Vec<_>>>()?.join(".")).ok()
}

fn from_name(name: &Name) -> Option<rr::Name> {
    rr::Name::from_labels(name.as_str().split('.').map(str::as_bytes)).ok()
}

fn reversed(name: &Name) -> Option<Ipv4Addr> {
    let backwards: Ipv4Addr = name.as_str().strip_suffix(".in-addr.arpa")?.parse().ok()?;
    Some(backwards.to_bits().swap_bytes().into())
}
