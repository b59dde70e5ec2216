//! DNS over TCP (RFC 7766), one query at a time.

use smoltcp::socket::tcp::State;

use super::{Client, MAX_QUERY, Outcome};
use crate::FlowId;
use crate::context::{Context, Next};
use crate::tcp::Endpoint;

pub(crate) struct Stream {
    pub(crate) guest: Endpoint,
    unsent: Vec<u8>,
    awaits_lookup: bool,
}

impl Stream {
    pub(crate) fn new(guest: Endpoint) -> Self {
        Self { guest, unsent: Vec::new(), awaits_lookup: false }
    }

    pub(crate) fn reply(&mut self, message: &[u8]) {
        self.awaits_lookup = false;
        if let Ok(len) = u16::try_from(message.len()) {
            self.unsent = [&len.to_be_bytes(), message].concat();
        }
    }

    pub(crate) fn advance(&mut self, id: FlowId, cx: &mut Context) -> Next {
        while !self.awaits_lookup {
            let sent = self.guest.socket().send_slice(&self.unsent).unwrap_or(0);
            self.unsent.drain(..sent);
            if !self.unsent.is_empty() {
                break;
            }
            let Some(query) = self.next_query() else { break };
            match super::serve(&query, Client::Tcp(id), cx.services) {
                Outcome::Reply(message) => self.reply(&message),
                Outcome::Pending => self.awaits_lookup = true,
                Outcome::Ignored => self.guest.socket().abort(),
            }
        }
        self.guest.flush(cx)
    }

    fn next_query(&mut self) -> Option<Vec<u8>> {
        let socket = self.guest.socket();
        if !socket.may_send() {
            return None;
        }
        let mut buffer = [0; 2 + MAX_QUERY];
        let available = socket.peek_slice(&mut buffer).unwrap_or(0);
        let len = usize::from(u16::from_be_bytes([buffer[0], buffer[1]]));
        if let Some(query) = buffer[..available].get(2..2 + len) {
            self.guest.discard(2 + len);
            return Some(query.to_vec());
        }
        if len > MAX_QUERY {
            socket.abort();
        } else if socket.state() == State::CloseWait {
            socket.close();
        }
        None
    }
}
