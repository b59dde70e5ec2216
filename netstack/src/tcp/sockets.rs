//! smoltcp sockets, and the memory behind them.
//!
//! A socket's buffers cannot grow, and their size bounds its speed. So the first connections get
//! large ones and later ones smaller, which caps the total. A buffer's pages are committed only as
//! data passes through them.

use std::time::Duration;

use smoltcp::socket::tcp::{Socket, SocketBuffer};
use smoltcp::wire::{IPV4_HEADER_LEN, TCP_HEADER_LEN};

use crate::address::MTU;

/// Buffers hold whole segments, so that the end of the ring does not cut one short.
const SEGMENT: usize = MTU as usize - IPV4_HEADER_LEN - TCP_HEADER_LEN;
const TIERS: [Tier; 2] =
    [Tier { size: 16 * SEGMENT, count: 64 }, Tier { size: 4 * SEGMENT, count: 1024 }];
/// For every connection beyond the tiers.
const SMALLEST: usize = 32 << 10;
/// Sockets of each tier kept for reuse, which saves a short connection mapping fresh buffers.
const MAX_SPARE: usize = 8;
/// A guest forgets a half-closed connection without a word. A probe draws its reset.
const KEEP_ALIVE: Duration = Duration::from_secs(75);

struct Tier {
    /// Of the buffer for each direction.
    size: usize,
    count: usize,
}

#[derive(Default)]
pub(super) struct Sockets {
    stocks: [Pool; TIERS.len()],
}

#[derive(Default)]
struct Pool {
    in_use: usize,
    spare: Vec<Socket<'static>>,
}

impl Sockets {
    /// A closed socket with the largest buffers that are left.
    pub(super) fn take(&mut self) -> Socket<'static> {
        let mut tiers = TIERS.iter().zip(&mut self.stocks);
        let Some((tier, pool)) = tiers.find(|(tier, pool)| pool.in_use < tier.count) else {
            return new_socket(SMALLEST);
        };
        pool.in_use += 1;
        pool.spare.pop().unwrap_or_else(|| new_socket(tier.size))
    }

    pub(super) fn give_back(&mut self, mut socket: Socket<'static>) {
        let mut tiers = TIERS.iter().zip(&mut self.stocks);
        if let Some((_, pool)) = tiers.find(|(tier, _)| tier.size == socket.recv_capacity()) {
            pool.in_use -= 1;
            if pool.spare.len() < MAX_SPARE {
                socket.abort();
                pool.spare.push(socket);
            }
        }
    }
}

fn new_socket(size: usize) -> Socket<'static> {
    let buffer = || SocketBuffer::new(vec![0; size]);
    let mut socket = Socket::new(buffer(), buffer());
    // The link has no delay to hide, and the two real ends already batch their writes.
    socket.set_nagle_enabled(false);
    socket.set_ack_delay(None);
    socket.set_keep_alive(Some(KEEP_ALIVE.into()));
    socket
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buffers_of_a_full_table_stay_within_the_documented_828_mib() {
        let mut sockets = Sockets::default();
        let taken: Vec<_> = (0..crate::MAX_FLOWS).map(|_| sockets.take()).collect();
        let total: usize = taken.iter().map(|s| s.recv_capacity() + s.send_capacity()).sum();
        assert!(total <= 828 << 20, "{total}");

        let largest = taken[0].recv_capacity();
        taken.into_iter().for_each(|socket| sockets.give_back(socket));
        assert_eq!(sockets.take().recv_capacity(), largest);
    }
}
