//! The binary indexes that `modprobe` searches: a trie of ASCII keys, with big-endian numbers.
//! The format is described in kmod's `libkmod/libkmod-index.c`.

use std::collections::BTreeMap;

const MAGIC: u32 = 0xb007_f457;
const VERSION: u32 = 0x0002_0001;
/// Bits in a node's offset, which say what parts it has.
const HAS_PREFIX: u32 = 1 << 31;
const HAS_VALUES: u32 = 1 << 30;
const HAS_CHILDREN: u32 = 1 << 29;

/// Each key's values, with the preferred one first.
pub(super) type Entries = BTreeMap<String, Vec<String>>;

pub(super) fn encode(entries: &Entries) -> Vec<u8> {
    let entries = entries.iter().filter(|(key, _)| key.is_ascii());
    let entries: Vec<_> = entries.map(|(key, values)| (key.as_bytes(), &values[..])).collect();
    let mut file = [MAGIC, VERSION, 0].map(u32::to_be_bytes).concat();
    let root = write_node(&mut file, &entries, 0);
    file[8..12].copy_from_slice(&root.to_be_bytes());
    file
}

fn number(value: usize) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

/// Writes the node for `entries`, which are sorted and agree in their first `depth` bytes, after
/// its children. Returns its offset.
fn write_node(file: &mut Vec<u8>, entries: &[(&[u8], &[String])], depth: usize) -> u32 {
    let (Some(&(first, values)), Some(&(last, _))) = (entries.first(), entries.last()) else {
        return number(file.len());
    };
    let end = first.iter().zip(last).take_while(|(a, b)| a == b).count();
    let has_values = first.len() == end;
    let mut children = BTreeMap::new();
    for group in entries[usize::from(has_values)..].chunk_by(|a, b| a.0[end] == b.0[end]) {
        children.insert(group[0].0[end], write_node(file, group, end + 1));
    }

    let mut offset = number(file.len());
    if end > depth {
        offset |= HAS_PREFIX;
        file.extend(&first[depth..end]);
        file.push(0);
    }
    if let (Some(&lowest), Some(&highest)) = (children.keys().next(), children.keys().last()) {
        offset |= HAS_CHILDREN;
        file.extend([lowest, highest]);
        for byte in lowest..=highest {
            file.extend(children.get(&byte).unwrap_or(&0).to_be_bytes());
        }
    }
    if has_values {
        offset |= HAS_VALUES;
        file.extend(number(values.len()).to_be_bytes());
        for (priority, value) in values.iter().enumerate() {
            file.extend(number(priority).to_be_bytes());
            file.extend(value.as_bytes());
            file.push(0);
        }
    }
    offset
}
