//! The table of flows, and whose turn it is.
//!
//! A flow runs only when a frame, its socket, its timer or room on the link calls for it.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::Instant;

use crate::context::{Context, Next};
use crate::flow::{Flow, Stop};
use crate::packet::{FlowKey, Packet};
use crate::{Cause, Control, FlowId};

/// How many TCP connections, UDP flows and pings may be open at once. More are refused.
///
/// Each takes a descriptor on the host (two if intercepted), so the process's limit must be higher.
pub const MAX_FLOWS: usize = 4096;

#[derive(Default)]
pub(crate) struct Flows {
    entries: HashMap<FlowId, Entry>,
    by_key: HashMap<FlowKey, FlowId>,
    /// Ids are never reused, so a late event or answer cannot reach the wrong flow.
    last_id: usize,
    ready: VecDeque<FlowId>,
    awaiting_room: VecDeque<FlowId>,
    timers: BTreeSet<(Instant, FlowId)>,
}

struct Entry {
    flow: Flow,
    is_ready: bool,
    awaits_room: bool,
    timer: Option<Instant>,
}

impl Flows {
    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn on_packet(&mut self, packet: &Packet, cx: &mut Context) {
        let opens_flow = packet.opens_flow();
        if opens_flow && let Some(&id) = self.by_key.get(&packet.key) {
            // The guest may be reusing the port of a connection that its last frame closed.
            self.advance(id, cx);
        }
        match self.by_key.get(&packet.key) {
            Some(&id) => self.update(id, cx, |flow, cx| flow.on_packet(packet, cx)),
            None if opens_flow => self.open(packet, cx),
            None => cx.reject(packet),
        }
    }

    fn open(&mut self, first: &Packet, cx: &mut Context) {
        self.last_id += 1;
        let id = FlowId(self.last_id);
        let flow = Flow::new(id, first, cx);
        if self.entries.len() >= MAX_FLOWS {
            return flow.close(Some(Cause::Limit.into()), cx);
        }
        self.by_key.insert(first.key, id);
        self.entries.insert(id, Entry { flow, is_ready: false, awaits_room: false, timer: None });
        self.update(id, cx, Flow::review);
    }

    /// Tells a flow something, if it still exists, and gives it a turn.
    pub(crate) fn update(
        &mut self,
        id: FlowId,
        cx: &mut Context,
        change: impl FnOnce(&mut Flow, &mut Context) -> Result<(), Stop>,
    ) {
        match self.entries.get_mut(&id).map(|entry| change(&mut entry.flow, cx)) {
            Some(Ok(())) => self.wake(id),
            Some(Err(stop)) => self.close(id, Some(stop), cx),
            None => {}
        }
    }

    pub(crate) fn review(&mut self, cx: &mut Context) {
        for id in self.entries.keys().copied().collect::<Vec<_>>() {
            self.update(id, cx, Flow::review);
        }
    }

    fn wake(&mut self, id: FlowId) {
        if let Some(entry) = self.entries.get_mut(&id)
            && !std::mem::replace(&mut entry.is_ready, true)
        {
            self.ready.push_back(id);
        }
    }

    /// Gives one turn to every flow that has cause to run.
    pub(crate) fn run(&mut self, cx: &mut Context) {
        while let Some(&(due, id)) = self.timers.first()
            && due <= cx.now
        {
            self.timers.pop_first();
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.timer = None;
            }
            self.wake(id);
        }
        for _ in 0..self.awaiting_room.len() {
            if cx.wire.has_room()
                && let Some(id) = self.awaiting_room.pop_front()
                && let Some(entry) = self.entries.get_mut(&id)
            {
                entry.awaits_room = false;
                self.advance(id, cx);
            }
        }
        while let Some(id) = self.ready.pop_front() {
            if let Some(entry) = self.entries.get_mut(&id) {
                entry.is_ready = false;
                self.advance(id, cx);
            }
        }
    }

    fn advance(&mut self, id: FlowId, cx: &mut Context) {
        let Some(entry) = self.entries.get_mut(&id) else { return };
        match entry.flow.advance(cx) {
            // A timer only ever moves earlier. A busy flow's deadline recedes with each packet,
            // and one needless turn is cheaper than following it.
            Ok(Next::Idle(Some(due))) if entry.timer.is_none_or(|armed| due < armed) => {
                if let Some(armed) = entry.timer.replace(due) {
                    self.timers.remove(&(armed, id));
                }
                self.timers.insert((due, id));
            }
            Ok(Next::Idle(_)) => {}
            Ok(Next::Room) => {
                if !std::mem::replace(&mut entry.awaits_room, true) {
                    self.awaiting_room.push_back(id);
                }
            }
            Ok(Next::Done) => self.close(id, None, cx),
            Err(stop) => self.close(id, Some(stop), cx),
        }
    }

    fn close(&mut self, id: FlowId, stop: Option<Stop>, cx: &mut Context) {
        let Some(entry) = self.entries.remove(&id) else { return };
        self.by_key.remove(&entry.flow.key);
        if let Some(armed) = entry.timer {
            self.timers.remove(&(armed, id));
        }
        if entry.awaits_room {
            self.awaiting_room.retain(|&other| other != id);
        }
        entry.flow.close(stop, cx);
    }

    /// When some flow next needs a turn, if nothing else happens.
    pub(crate) fn next_turn(&self, cx: &mut Context) -> Option<Instant> {
        if !self.awaiting_room.is_empty() && cx.wire.has_room() {
            return Some(cx.now);
        }
        self.timers.first().map(|&(due, _)| due)
    }

    pub(crate) fn connections(&self) -> impl Iterator<Item = FlowKey> {
        self.by_key.keys().copied().filter(|key| key.protocol == crate::Protocol::Tcp)
    }

    /// Drops every flow without a word to the guest.
    pub(crate) fn abandon(&mut self, control: &Control) {
        let now = Instant::now();
        for (_, entry) in self.entries.drain() {
            entry.flow.abandon(control, now);
        }
        *self = Self { last_id: self.last_id, ..Self::default() };
    }
}
