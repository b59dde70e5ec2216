//! What the logs say of each file's contents, from which any of its versions is found.

use std::collections::{BTreeMap, HashMap};

use super::contents::{Base, Contents};
use super::place::Place;
use super::state::{Extent, FileId, State};

pub enum Event {
    /// The file's whole contents are at this place.
    Copied(Place, Option<u32>),
    Packed(Place, Extent),
    Summed(Option<u32>),
    Patched(u64, Place, Extent),
    /// The guest has changed or removed it.
    Altered,
    /// The host has written to it.
    Edited,
}

/// For each file, its events with their positions in the logs.
#[derive(Default)]
pub struct Saved(HashMap<FileId, Vec<(usize, Event)>>);

impl Saved {
    pub fn add(&mut self, id: FileId, position: usize, event: Event) {
        self.0.entry(id).or_default().push((position, event));
    }

    fn after(&self, id: FileId, position: usize) -> &[(usize, Event)] {
        let events = self.0.get(&id).map_or(&[][..], Vec::as_slice);
        &events[events.partition_point(|(at, _)| *at <= position)..]
    }

    pub fn is_altered_after(&self, id: FileId, position: usize) -> bool {
        self.after(id, position).iter().any(|(_, event)| matches!(event, Event::Altered))
    }

    /// The contents that went with `state` at `position`. `live` is where that file is now.
    pub fn contents(
        &self,
        state: &State,
        position: usize,
        live: Option<&Place>,
    ) -> Option<Contents> {
        let events = self.after(state.id, position);
        let mut patches = BTreeMap::new();
        let mut is_summed = false;
        let mut checksum = None;
        let mut base = None;
        for (index, (_, event)) in events.iter().enumerate() {
            match event {
                Event::Copied(copy, own) if lived_on(state.id, copy, &events[index + 1..]) => {
                    checksum = if is_summed { checksum } else { *own };
                    is_summed = true;
                }
                Event::Copied(copy, own) => base = Some((Base::File(copy.clone()), *own)),
                Event::Packed(pack, extent) => {
                    base = Some((Base::Packed(pack.clone(), *extent), Some(extent.checksum)));
                }
                Event::Summed(own) if !is_summed => (is_summed, checksum) = (true, *own),
                Event::Patched(block, pack, extent) => {
                    patches.entry(*block).or_insert_with(|| (pack.clone(), *extent));
                }
                // Nothing was saved, or the record of that is damaged.
                Event::Altered if !is_summed => return None,
                // A checksum can still show that the host has only appended.
                Event::Edited if checksum.is_none() => return None,
                Event::Summed(_) | Event::Altered | Event::Edited => {}
            }
            if base.is_some() {
                break;
            }
        }
        let (base, checksum) = match base {
            Some((base, own)) => (base, if is_summed { checksum } else { own }),
            None if is_summed => (Base::File(live?.clone()), checksum),
            None => (Base::Untouched(live?.clone()), None),
        };
        Some(Contents { size: state.size, base, patches, checksum })
    }
}

/// Whether `copy` is the file itself, which was taken for a removal that never came about.
fn lived_on(id: FileId, copy: &Place, later: &[(usize, Event)]) -> bool {
    let is_saved_again = later.iter().any(|(_, event)| !matches!(event, Event::Altered));
    let stat = copy.stat().ok().flatten();
    stat.is_some_and(|stat| FileId::of(&stat) == id && (stat.links > 1 || is_saved_again))
}
