//! Ethernet frames into and out of the card's two queues.

use std::io::{Read, Write};

use virtio_bindings::virtio_net::VIRTIO_NET_HDR_F_DATA_VALID;

use super::Reception;
use crate::{Fault, Queue};

/// `virtio_net_hdr`: flags, offload fields that we leave zero, and the count of buffers.
const HEADER_LEN: usize = 12;
/// Several times what Linux needs for the largest frame; a bound on a driver's tiny buffers.
const MAX_BUFFERS_PER_FRAME: u16 = 256;

/// The card's socket, handed to the [`Network`](super::Network) for one poll.
pub struct Port<'p, 'q> {
    rx: &'p mut Queue<'q>,
    tx: &'p mut Queue<'q>,
    reception: &'p mut Reception,
    /// Once there is one, the port is dead. The network need not know why.
    fault: Option<Fault>,
}

impl<'p, 'q> Port<'p, 'q> {
    pub(super) fn open(
        rx: &'p mut Queue<'q>,
        tx: &'p mut Queue<'q>,
        reception: &'p mut Reception,
    ) -> Self {
        let mut port = Self { rx, tx, reception, fault: None };
        if let Some(frame) = port.reception.waiting.take() {
            port.transmit(&frame);
        }
        port
    }

    pub(super) fn close(self) -> Result<(), Fault> {
        self.fault.map_or(Ok(()), Err)
    }

    /// Copies the guest's next frame into `buffer`. Frames that do not fit are dropped.
    pub fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        self.attempt(|port| port.take_frame(buffer)).flatten()
    }

    /// Whether [`transmit`](Self::transmit) may be called. If not, another poll follows when
    /// the guest has made room.
    pub fn can_transmit(&self) -> bool {
        self.reception.waiting.is_none() && self.fault.is_none()
    }

    /// Sends `frame` to the guest, now or as soon as it has room.
    pub fn transmit(&mut self, frame: &[u8]) {
        if self.attempt(|port| port.deliver(frame)) == Some(false) {
            self.reception.waiting = Some(frame.to_vec());
        }
    }

    fn attempt<T>(&mut self, step: impl FnOnce(&mut Self) -> Result<T, Fault>) -> Option<T> {
        if self.fault.is_some() {
            return None;
        }
        step(self).map_err(|fault| self.fault = Some(fault)).ok()
    }

    fn take_frame(&mut self, buffer: &mut [u8]) -> Result<Option<usize>, Fault> {
        while let Some(mut request) = self.tx.pop()? {
            let fits = request.input.split_to(HEADER_LEN).is_ok()
                && request.input.remaining() <= buffer.len();
            let len = fits.then(|| request.input.read(buffer)).transpose()?;
            self.tx.complete(request, 0)?;
            if len.is_some() {
                return Ok(len);
            }
        }
        Ok(None)
    }

    /// Spreads `frame` over receive buffers, or returns `false` if there are too few.
    fn deliver(&mut self, frame: &[u8]) -> Result<bool, Fault> {
        let limit = if self.reception.mergeable { MAX_BUFFERS_PER_FRAME } else { 1 };
        let mut buffers = Vec::new();
        let mut count = 0;
        let mut room = 0;
        while room < HEADER_LEN + frame.len() {
            if count == limit {
                return Err(Fault::Malformed("receive buffers are too small for the MTU"));
            }
            let Some(buffer) = self.rx.pop()? else {
                buffers.into_iter().rev().for_each(|buffer| self.rx.put_back(buffer));
                return Ok(false);
            };
            (count, room) = (count + 1, room + buffer.output.remaining());
            buffers.push(buffer);
        }

        let mut header = [0; HEADER_LEN];
        header[0] = VIRTIO_NET_HDR_F_DATA_VALID.to_le_bytes()[0];
        header[10..].copy_from_slice(&count.to_le_bytes());
        let mut parts = [&header[..], frame];
        for mut buffer in buffers {
            let mut written = 0;
            for part in &mut parts {
                let len = buffer.output.write(part)?;
                (*part, written) = (&part[len..], written + len);
            }
            // The driver must never see part of a frame (virtio 1.2, section 5.1.6.4.1).
            if parts.iter().all(|part| part.is_empty()) {
                self.rx.complete(buffer, written)?;
            } else {
                self.rx.complete_with_next(buffer, written)?;
            }
        }
        Ok(true)
    }
}
