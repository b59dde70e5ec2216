//! The event loop's body: host events and guest frames in, then a turn for each flow concerned.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use mio::{Events, Poll, Token, Waker};

use crate::context::{Context, Services};
use crate::dns::{self, Client, Outcome};
use crate::flows::Flows;
use crate::link::{Backlog, Wire};
use crate::name_table::NameTable;
use crate::packet::{self, Frame, MAX_FRAME};
use crate::resolve::{Lookups, Waiter};
use crate::tcp::Endpoints;
use crate::{Control, FlowId, Link, Policy, Protocol, Proxies, Resolver, RestoreError, state};

/// Flows count from 1.
const WAKER: Token = Token(0);
const EVENTS_PER_POLL: usize = 256;
const FRAMES_PER_POLL: usize = 64;

/// The guest's gateway and DNS server.
///
/// Call [`Self::poll`] when the guest has sent frames or made room for some, when the stack's
/// descriptor becomes readable (edge-triggered is enough), and at the time it last returned.
pub struct Stack {
    poller: Poll,
    events: Events,
    services: Services,
    flows: Flows,
    backlog: Backlog,
    frame: Vec<u8>,
}

impl Stack {
    /// A stack that uses `resolver`, and the proxies that the environment names.
    ///
    /// It starts no thread until a name must be looked up. It logs a warning for a proxy that it
    /// cannot use.
    pub fn new(policy: Policy, resolver: Arc<dyn Resolver>) -> io::Result<Self> {
        let proxies = Proxies::from_env();
        proxies.problems().iter().for_each(|problem| tracing::warn!("{problem}"));
        Self::with_upstream(policy, resolver, proxies)
    }

    /// A stack that reaches the world through this resolver and these proxies.
    pub fn with_upstream(
        policy: Policy,
        resolver: Arc<dyn Resolver>,
        proxies: Proxies,
    ) -> io::Result<Self> {
        let poller = Poll::new()?;
        let waker = Arc::new(Waker::new(poller.registry(), WAKER)?);
        let services = Services {
            control: Control::new(policy, Arc::clone(&waker)),
            endpoints: Endpoints::new(),
            lookups: Lookups::new(resolver, waker),
            names: NameTable::default(),
            proxies,
            datagram: vec![0; MAX_FRAME],
        };
        Ok(Self {
            poller,
            events: Events::with_capacity(EVENTS_PER_POLL),
            services,
            flows: Flows::default(),
            backlog: Backlog::new(),
            frame: vec![0; MAX_FRAME],
        })
    }

    /// A handle for other threads.
    pub fn control(&self) -> Control {
        self.services.control.clone()
    }

    /// How many flows exist, out of [`MAX_FLOWS`](crate::MAX_FLOWS).
    pub fn open_flows(&self) -> usize {
        self.flows.len()
    }

    /// Does the work that is possible without blocking, and says when it must run again.
    ///
    /// That is now if it stopped early, to be fair to the caller's other work.
    pub fn poll(&mut self, link: &mut dyn Link) -> Option<Instant> {
        let polled = self.poller.poll(&mut self.events, Some(Duration::ZERO));
        let cx = &mut Context {
            services: &mut self.services,
            registry: self.poller.registry(),
            wire: Wire::new(link, &mut self.backlog),
            now: Instant::now(),
        };
        for event in &self.events {
            match event.token() {
                WAKER => on_wake(&mut self.flows, cx),
                Token(id) => self.flows.update(FlowId(id), cx, |flow, _| {
                    flow.on_ready(event);
                    Ok(())
                }),
            }
        }
        let mut frames = 0;
        while frames < FRAMES_PER_POLL
            && let Some(len) = cx.wire.receive(&mut self.frame)
        {
            frames += 1;
            on_frame(self.frame.get(..len).unwrap_or_default(), &mut self.flows, cx);
        }
        self.flows.run(cx);

        let stopped_early = frames == FRAMES_PER_POLL
            || cx.wire.resumed_receiving()
            || self.events.iter().count() == EVENTS_PER_POLL
            || polled.is_err_and(|error| error.kind() == io::ErrorKind::Interrupted);
        if stopped_early { Some(cx.now) } else { self.flows.next_turn(cx) }
    }

    /// The state that must outlive this process for the guest to carry on.
    pub fn save(&self) -> Vec<u8> {
        state::encode(&self.services.names, self.flows.connections())
    }

    /// Takes on a saved state, and forgets every flow. The connections that were open when it
    /// was saved are reset at the next poll. On error nothing changes.
    pub fn restore(&mut self, saved: &[u8]) -> Result<(), RestoreError> {
        let connections;
        (self.services.names, connections) = state::decode(saved)?;
        self.flows.abandon(&self.services.control);
        self.services.endpoints = Endpoints::new();
        self.services.lookups.abandon();
        self.backlog = connections.into_iter().filter_map(crate::packet::challenge).collect();
        Ok(())
    }
}

fn on_frame(frame: &[u8], flows: &mut Flows, cx: &mut Context) {
    match Frame::parse(frame) {
        Some(Frame::ArpRequest) => cx.wire.send(&packet::arp_reply()),
        Some(Frame::Packet(packet))
            if packet.key.protocol == Protocol::Udp && packet.key.is_for_dns_server() =>
        {
            let client = Client::Udp(packet.key);
            if let Outcome::Reply(message) = dns::serve(packet.payload, client, cx.services) {
                send_dns_reply(client, &message, flows, cx);
            }
        }
        Some(Frame::Packet(packet)) => flows.on_packet(&packet, cx),
        None => {}
    }
}

/// Acts on what other threads have left: changes from a [`Control`], and finished lookups.
fn on_wake(flows: &mut Flows, cx: &mut Context) {
    let pending = cx.services.control.take_pending();
    for (id, decision) in pending.decisions {
        flows.update(id, cx, |flow, cx| flow.decide(decision, cx));
    }
    if pending.review {
        flows.review(cx);
    }
    while let Some((answer, waiters)) = cx.services.lookups.next_answer(cx.now) {
        for waiter in waiters {
            match waiter {
                Waiter::Flow(id) => flows.update(id, cx, |flow, cx| flow.on_answer(&answer, cx)),
                Waiter::Request(request) => {
                    send_dns_reply(request.client, &request.finish(&answer), flows, cx);
                }
            }
        }
    }
}

fn send_dns_reply(client: Client, message: &[u8], flows: &mut Flows, cx: &mut Context) {
    match client {
        Client::Udp(key) => {
            if let Some(frame) = packet::udp_reply(key, message) {
                cx.wire.send(&frame);
            }
        }
        Client::Tcp(id) => flows.update(id, cx, |flow, _| {
            flow.on_dns_reply(message);
            Ok(())
        }),
    }
}

impl AsFd for Stack {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.registry().as_fd()
    }
}

impl Drop for Stack {
    fn drop(&mut self) {
        self.flows.abandon(&self.services.control);
    }
}

impl fmt::Debug for Stack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stack").field("open_flows", &self.open_flows()).finish_non_exhaustive()
    }
}
