//! The synthetic address of each name that the guest has asked for.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use crate::address::FIRST_SYNTHETIC;
use crate::name::Name;

const CAPACITY: u32 = 32_768;

/// A name keeps its address until the table is full. Then a clock sweep gives away the address of
/// a name that has not been used again lately, so a flood of new names displaces only itself.
#[derive(Default)]
pub(crate) struct NameTable {
    slots: Vec<Slot>,
    by_name: HashMap<Name, u32>,
    hand: u32,
}

struct Slot {
    name: Name,
    used: bool,
}

impl NameTable {
    /// Rebuilds a table from [`Self::names`]. `None` if they are too many, or repeat.
    pub(crate) fn from_names(names: Vec<Name>) -> Option<Self> {
        let by_name: HashMap<_, _> = names.iter().cloned().zip(0..CAPACITY).collect();
        let slots: Vec<_> = names.into_iter().map(|name| Slot { name, used: true }).collect();
        (by_name.len() == slots.len()).then_some(Self { slots, by_name, hand: 0 })
    }

    /// Every name, in the order of their addresses.
    pub(crate) fn names(&self) -> impl Iterator<Item = &Name> {
        self.slots.iter().map(|slot| &slot.name)
    }

    pub(crate) fn address_of(&mut self, name: &Name) -> Ipv4Addr {
        let index = match self.by_name.get(name) {
            Some(&index) => {
                self.slots[index as usize].used = true;
                index
            }
            None => self.insert(name),
        };
        Ipv4Addr::from_bits(FIRST_SYNTHETIC.to_bits() + index)
    }

    pub(crate) fn name_at(&mut self, address: Ipv4Addr) -> Option<Name> {
        let index = address.to_bits().checked_sub(FIRST_SYNTHETIC.to_bits())?;
        let slot = self.slots.get_mut(index as usize)?;
        slot.used = true;
        Some(slot.name.clone())
    }

    fn insert(&mut self, name: &Name) -> u32 {
        let slot = Slot { name: name.clone(), used: false };
        let index = match u32::try_from(self.slots.len()) {
            Ok(next) if next < CAPACITY => {
                self.slots.push(slot);
                next
            }
            _ => {
                let index = self.sweep();
                let evicted = std::mem::replace(&mut self.slots[index as usize], slot);
                self.by_name.remove(&evicted.name);
                index
            }
        };
        self.by_name.insert(name.clone(), index);
        index
    }

    fn sweep(&mut self) -> u32 {
        loop {
            let index = self.hand;
            self.hand = (index + 1) % CAPACITY;
            if !std::mem::take(&mut self.slots[index as usize].used) {
                return index;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_is_bounded_and_spares_a_name_in_use() {
        let mut table = NameTable::default();
        let kept = Name::new("kept.test").unwrap();
        let address = table.address_of(&kept);
        for n in 0..3 * CAPACITY {
            let name = Name::new(&format!("n{n}.test")).unwrap();
            let given = table.address_of(&name);
            assert!(crate::address::is_virtual(given) && given != address);
            if n % 1000 == 0 {
                assert_eq!(table.name_at(address).as_ref(), Some(&kept));
                assert_eq!(table.name_at(given), Some(name));
            }
        }
        assert_eq!(table.by_name.len(), CAPACITY as usize);
    }
}
