//! The life of one flow: judged, perhaps held, looked up, dialled, open, closed.
//!
//! The guest's first packet is kept until the host's side is ready. So its `connect` succeeds only
//! if the host's did, and a refusal at any stage is the answer to that packet.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use mio::net::TcpStream;

use crate::context::{Context, Next, Traffic};
use crate::datagram::Datagrams;
use crate::denial::Refusal;
use crate::gate::{Host, Route, Target};
use crate::inspect::{self, Inspector, Violation};
use crate::packet::{FlowKey, Packet};
use crate::resolve::{Answer, Question, Waiter};
use crate::tcp::{Dial, DialState, Endpoint, Relay};
use crate::{Address, Cause, Control, Decision, Event, FlowId, FlowInfo, Protocol, dns};

/// Bytes of datagrams that may wait for a lookup.
const MAX_EARLY: usize = 64 << 10;

pub(crate) struct Flow {
    pub(crate) key: FlowKey,
    id: FlowId,
    target: Target,
    stage: Stage,
    /// The guest's packets from before the flow opened, end to end.
    early: Vec<u8>,
    allowed_once: bool,
    /// It has been handed to the judge of requests.
    is_inspected: bool,
    /// The address that a name led to.
    peer: Option<IpAddr>,
    opened: Option<Instant>,
}

enum Stage {
    New,
    Held { until: Instant },
    Resolving(Route),
    Dialling(Route, Box<Dial>),
    Relaying(Box<Relay>),
    Exchanging(Box<Datagrams>),
    ServingDns(Box<dns::Stream>),
}

/// Why a flow ends before its time.
pub(crate) enum Stop {
    Refused(Refusal),
    Violated(Violation),
    Failed(io::Error),
}

impl<T: Into<Refusal>> From<T> for Stop {
    fn from(refusal: T) -> Self {
        Self::Refused(refusal.into())
    }
}

impl Flow {
    pub(crate) fn new(id: FlowId, first: &Packet, cx: &mut Context) -> Self {
        Self {
            key: first.key,
            id,
            target: Target::of(first.key, &mut cx.services.names),
            stage: Stage::New,
            early: first.bytes.to_vec(),
            allowed_once: false,
            is_inspected: false,
            peer: None,
            opened: None,
        }
    }

    /// Judges the flow under the policy as it is now, and starts it if it was waiting for that.
    pub(crate) fn review(&mut self, cx: &mut Context) -> Result<(), Stop> {
        if self.key.is_for_dns_server() {
            if let Stage::New = self.stage {
                self.stage = Stage::ServingDns(Box::new(dns::Stream::new(self.accept(cx)?)));
            }
            return Ok(());
        }
        let policy = cx.services.control.policy();
        match self.target.judge(&policy) {
            Err(refusal) if refusal.cause != Cause::Unlisted => return Err(refusal.into()),
            Err(_) if !self.allowed_once => return self.hold(cx),
            _ => {}
        }
        match (&self.stage, self.peer) {
            (Stage::New | Stage::Held { .. }, _) => self.start(cx),
            (Stage::Relaying(_), _)
                if !self.is_inspected && self.target.needs_inspection(&policy) =>
            {
                Err(Stop::Failed(io::Error::other(
                    "it was opened before its host had request rules",
                )))
            }
            (_, Some(peer)) => Ok(self.target.judge_peer(peer, &policy)?),
            (_, None) => Ok(()),
        }
    }

    fn hold(&mut self, cx: &Context) -> Result<(), Stop> {
        let control = &cx.services.control;
        let until = control.hold_timeout().and_then(|timeout| cx.now.checked_add(timeout));
        match (&self.stage, until) {
            (Stage::New, Some(until)) if self.key.protocol == Protocol::Tcp => {
                self.stage = Stage::Held { until };
                control.hold(self.info());
                Ok(())
            }
            (Stage::Held { .. }, Some(_)) => Ok(()),
            _ => Err(Cause::Unlisted.into()),
        }
    }

    pub(crate) fn decide(&mut self, decision: Decision, cx: &mut Context) -> Result<(), Stop> {
        self.allowed_once = decision == Decision::AllowOnce;
        if self.allowed_once { self.review(cx) } else { Err(Cause::Unlisted.into()) }
    }

    fn start(&mut self, cx: &mut Context) -> Result<(), Stop> {
        if let Stage::Held { .. } = self.stage {
            cx.services.control.release(self.id);
        }
        early_packets(&self.early).try_for_each(|packet| self.refuse_quic(&packet))?;
        let route = self.target.route(&cx.services.proxies);
        let Some(name) = route.name_to_look_up() else { return self.connect(route, &[], cx) };
        if let Some(addresses) = cx.services.lookups.recent(name, cx.now) {
            return self.connect(route, &addresses, cx);
        }
        cx.services.lookups.ask(Question::Addresses(name.to_owned()), Waiter::Flow(self.id));
        self.stage = Stage::Resolving(route);
        Ok(())
    }

    pub(crate) fn on_answer(&mut self, answer: &Answer, cx: &mut Context) -> Result<(), Stop> {
        match (&self.stage, answer) {
            (Stage::Resolving(route), Answer::Addresses(found)) => {
                self.connect(route.clone(), found, cx)
            }
            (_, Answer::Failed(error)) => Err(Stop::Failed(io::Error::other(error.clone()))),
            _ => Ok(()),
        }
    }

    fn connect(&mut self, route: Route, found: &[Address], cx: &mut Context) -> Result<(), Stop> {
        let addresses = match &route {
            Route::Fixed(addresses) => addresses.clone(),
            Route::Named(_) => self.target.screen(found, &cx.services.control.policy())?,
            Route::Tunnel(proxy, _) | Route::Forward(proxy) => {
                found.iter().map(|address| SocketAddr::new(address.ip, proxy.port())).collect()
            }
        };
        if self.key.protocol != Protocol::Tcp {
            return self.exchange(&route, addresses, cx);
        }
        let mut dial = Dial::new(addresses, cx.now);
        if let Route::Tunnel(proxy, name) = &route {
            dial.tunnel(proxy, name, self.target.port);
        }
        self.stage = Stage::Dialling(route, Box::new(dial));
        Ok(())
    }

    fn exchange(
        &mut self,
        route: &Route,
        to: Vec<SocketAddr>,
        cx: &mut Context,
    ) -> Result<(), Stop> {
        let first = Packet::parse(&self.early).ok_or_else(malformed)?;
        let mut datagrams = Datagrams::open(&first, to, self.id, cx).map_err(Stop::Failed)?;
        for packet in early_packets(&std::mem::take(&mut self.early)) {
            datagrams.send(&packet, cx);
        }
        self.peer = matches!(route, Route::Named(_)).then_some(datagrams.peer.ip());
        self.open(Stage::Exchanging(Box::new(datagrams)), cx);
        Ok(())
    }

    fn relay(&mut self, route: &Route, host: TcpStream, cx: &mut Context) -> Result<(), Stop> {
        if let Route::Named(_) = route {
            // The policy may have changed since the addresses were screened.
            let peer = host.peer_addr().map_err(Stop::Failed)?.ip();
            self.target.judge_peer(peer, &cx.services.control.policy())?;
            self.peer = Some(peer);
        }
        let inspector = match (self.target.tied_name().cloned(), route) {
            (Some(name), Route::Forward(to)) => {
                Inspector::for_proxy(name, crate::proxy::authorization(to))
            }
            (Some(name), _) => Inspector::Fresh(name, self.target.port),
            (None, _) => match &self.target.host {
                Host::Name(name) => Inspector::Greeted(name.clone(), self.target.port),
                Host::Address(_) => Inspector::Off,
            },
        };
        let control = &cx.services.control;
        self.is_inspected = self.target.needs_inspection(&control.policy());
        let judge = self.is_inspected.then(|| control.request_judge().ok_or(Cause::Request));
        let judge = judge.transpose()?;
        let mut relay = Relay::new(self.accept(cx)?, host, inspector);
        if let Some(judge) = judge {
            relay.divert(&self.target.host.to_string(), self.target.port, &judge, self.id, cx);
        }
        self.open(Stage::Relaying(Box::new(relay)), cx);
        Ok(())
    }

    fn accept(&mut self, cx: &mut Context) -> Result<Endpoint, Stop> {
        let syn = std::mem::take(&mut self.early);
        Packet::parse(&syn).and_then(|syn| Endpoint::accept(&syn, cx)).ok_or_else(malformed)
    }

    fn open(&mut self, stage: Stage, cx: &Context) {
        (self.stage, self.opened) = (stage, Some(cx.now));
        cx.services.control.report(|| Event::Opened(self.info()));
    }

    pub(crate) fn on_packet(&mut self, packet: &Packet, cx: &mut Context) -> Result<(), Stop> {
        self.refuse_quic(packet).inspect_err(|_| cx.reject(packet))?;
        match &mut self.stage {
            Stage::Relaying(relay) => relay.guest.deliver(packet, cx),
            Stage::ServingDns(stream) => stream.guest.deliver(packet, cx),
            Stage::Exchanging(datagrams) => datagrams.send(packet, cx),
            // The latest SYN is the one to answer: the port may have a new owner by now.
            _ if self.key.protocol == Protocol::Tcp => {
                if packet.opens_flow() {
                    self.early = packet.bytes.to_vec();
                }
            }
            _ if self.early.len() + packet.bytes.len() > MAX_EARLY => {}
            _ => self.early.extend_from_slice(packet.bytes),
        }
        Ok(())
    }

    fn refuse_quic(&self, packet: &Packet) -> Result<(), Stop> {
        let is_tied = self.key.protocol == Protocol::Udp && self.target.tied_name().is_some();
        if is_tied && inspect::is_quic(self.target.port, packet.payload) {
            return Err(Cause::Quic.into());
        }
        Ok(())
    }

    pub(crate) fn on_ready(&mut self, event: &mio::event::Event) {
        if let Stage::Relaying(relay) = &mut self.stage {
            relay.on_ready(event);
        }
    }

    pub(crate) fn on_dns_reply(&mut self, message: &[u8]) {
        if let Stage::ServingDns(stream) = &mut self.stage {
            stream.reply(message);
        }
    }

    /// Does what the flow can without blocking.
    pub(crate) fn advance(&mut self, cx: &mut Context) -> Result<Next, Stop> {
        match &mut self.stage {
            Stage::New | Stage::Resolving(_) => Ok(Next::Idle(None)),
            Stage::Held { until } if cx.now < *until => Ok(Next::Idle(Some(*until))),
            Stage::Held { .. } => Err(Cause::Unlisted.into()),
            Stage::Dialling(route, dial) => match dial.advance(self.id, cx) {
                Ok(DialState::Pending(until)) => Ok(Next::Idle(Some(until))),
                Ok(DialState::Connected(host)) => {
                    let route = route.clone();
                    self.relay(&route, host, cx)?;
                    self.advance(cx)
                }
                Err(error) => {
                    if let Some(name) = route.name_to_look_up() {
                        cx.services.lookups.forget(name);
                    }
                    Err(Stop::Failed(error))
                }
            },
            Stage::Relaying(relay) => relay.advance(self.id, cx).map_err(Stop::Violated),
            Stage::Exchanging(datagrams) => Ok(datagrams.advance(cx)),
            Stage::ServingDns(stream) => Ok(stream.advance(self.id, cx)),
        }
    }

    /// Records why the flow ended, then tells the guest if it does not know.
    pub(crate) fn close(mut self, stop: Option<Stop>, cx: &mut Context) {
        if let Some(stop) = stop {
            self.record(stop, &cx.services.control);
        }
        let early = std::mem::take(&mut self.early);
        if let Some(mut guest) = self.abandon(&cx.services.control, cx.now) {
            guest.abort(cx);
            cx.services.endpoints.recycle(guest);
        }
        if let Some(first) = Packet::parse(&early) {
            cx.reject(&first);
        }
    }

    /// Ends the host's side, and leaves the guest's as it is.
    pub(crate) fn abandon(self, control: &Control, now: Instant) -> Option<Endpoint> {
        self.report_end(control, now);
        match self.stage {
            Stage::Relaying(relay) => Some(relay.into_endpoint()),
            Stage::ServingDns(stream) => Some(stream.guest),
            _ => None,
        }
    }

    fn record(&self, stop: Stop, control: &Control) {
        let FlowInfo { host, port, protocol, .. } = self.info();
        let (host, refusal) = match stop {
            Stop::Refused(refusal) => (host, refusal),
            Stop::Violated(Violation::Foreign(other)) => (other, Cause::NameMismatch.into()),
            Stop::Violated(Violation::Unreadable) => (host, Cause::Unreadable.into()),
            Stop::Failed(error) => return control.fail(self.info(), &error),
        };
        control.deny(host, port, protocol, refusal);
    }

    fn report_end(&self, control: &Control, now: Instant) {
        let Traffic { sent, received } = match &self.stage {
            Stage::Held { .. } => return control.release(self.id),
            Stage::Relaying(relay) => relay.traffic,
            Stage::Exchanging(datagrams) => datagrams.traffic,
            _ => return,
        };
        let duration = now.saturating_duration_since(self.opened.unwrap_or(now));
        control.report(|| Event::Closed { flow: self.info(), sent, received, duration });
    }

    fn info(&self) -> FlowInfo {
        let Target { ref host, port, protocol } = self.target;
        FlowInfo { id: self.id, host: host.to_string(), port, protocol }
    }
}

fn early_packets(mut bytes: &[u8]) -> impl Iterator<Item = Packet<'_>> {
    std::iter::from_fn(move || {
        let packet = Packet::parse(bytes)?;
        bytes = bytes.get(packet.bytes.len()..)?;
        Some(packet)
    })
}

fn malformed() -> Stop {
    Stop::Failed(io::ErrorKind::InvalidData.into())
}
