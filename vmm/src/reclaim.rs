//! Taking back the memory that a guest has freed, with no balloon device.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use clawk_guest::protocol::{Answer, Question, ToGuest};
use clawk_machine::Ram;
use clawk_message::Context;

use crate::{Error, Vm};

/// Less than this is not worth the guest's work.
const SLACK: u64 = 64 << 20;
/// The guest first sets aside the memory that it freed last, so after some rounds that free nothing,
/// the rest has never been touched.
const MIN_EMPTY_ROUNDS: u64 = 6;
/// There is one more round for each so many bytes that are still to be had.
const WORTH_A_ROUND: u64 = 32 << 20;

impl Vm {
    /// Takes back the host memory that the guest has used and freed, and returns how many bytes
    /// that was. The guest keeps running, and has to wipe each of them once.
    pub fn release_memory(&self) -> Result<u64, Error> {
        let control = &self.parts.control;
        let ram = self.parts.ram.upgrade().ok_or(Error::Stopped)?;
        let mut query = control.begin_query()?;
        let mut free_memory = || match query.ask(Question::Usage)? {
            Answer::Usage(usage) => Ok(usage.free_memory),
            _ => Err(Error::Silent),
        };
        // What the guest takes meanwhile would otherwise count as free memory that cannot be had.
        let free_before = free_memory()?;
        let mut resident = resident_by_block(&ram)?;
        let needed = ram.size().saturating_sub(free_before.min(free_memory()?));
        let surplus = resident.values().sum::<u64>().saturating_sub(needed);
        let scattered = self.parts.scattered.fetch_min(surplus, Ordering::Relaxed).min(surplus);
        let excess = (surplus - scattered).saturating_sub(SLACK);
        if excess == 0 {
            return Ok(0);
        }

        let mut freed = 0;
        let mut empty_rounds = 0;
        let mut rounds = 0;
        // What the last release has set aside lies in front of what the guest has freed meanwhile.
        let patience = MIN_EMPTY_ROUNDS + self.parts.release_rounds.load(Ordering::Relaxed);
        let mut collect = || {
            while freed < excess
                && empty_rounds < patience + (excess - freed) / WORTH_A_ROUND
                && let Answer::SetAside(Some(addresses)) = query.ask(Question::SetAside)?
            {
                let before = freed;
                // A guest that lies wipes only its own memory.
                for block in addresses.into_iter().filter_map(|address| ram.block_at(address)) {
                    ram.discard(block).context("free the guest's memory")?;
                    freed += resident.remove(&block).unwrap_or(0);
                }
                empty_rounds = if freed == before { empty_rounds + 1 } else { 0 };
                rounds += 1;
            }
            Ok(freed)
        };
        let outcome = collect();
        self.parts.release_rounds.store(rounds - empty_rounds, Ordering::Relaxed);
        if freed < excess {
            self.parts.scattered.store(surplus - freed, Ordering::Relaxed);
        }
        control.send(&ToGuest::FreeSetAside).and(outcome)
    }
}

fn resident_by_block(ram: &Ram) -> Result<HashMap<u64, u64>, Error> {
    let mut blocks = HashMap::new();
    for range in ram.resident().context("measure the guest's memory")? {
        for block in Ram::blocks_of(&range) {
            *blocks.entry(block).or_default() +=
                range.end.min(block + Ram::BLOCK) - range.start.max(block);
        }
    }
    Ok(blocks)
}
