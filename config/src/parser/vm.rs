//! The `vm` block.

use std::fmt::Display;
use std::str::FromStr;

use clawk_vmm::{Builder, ByteSize, ImageRef, KernelRef};

use super::cursor::{Cursor, Parsed, repeated, set_once};
use crate::syntax::VmBlock;

pub(super) const SETTINGS: &[&str] =
    &["provider", "cpu", "memory", "memory_max", "image", "kernel", "idle_timeout", "nested"];

pub(super) fn vm(cursor: &mut Cursor, vm: &mut VmBlock) -> Parsed {
    cursor.block(|cursor| {
        let key = cursor.keyword("a setting of `vm`", SETTINGS)?;
        match key.text.as_str() {
            "provider" => set_once(&mut vm.provider, &key, cursor.parsed("a provider")?),
            "cpu" => set_once(&mut vm.cpu, &key, cpu(cursor)?),
            "memory" => set_once(&mut vm.memory, &key, memory(cursor)?),
            "memory_max" => set_once(&mut vm.memory_max, &key, memory(cursor)?),
            "image" => set_once(&mut vm.image, &key, reference::<ImageRef>(cursor, "an image")?),
            "kernel" => set_once(&mut vm.kernel, &key, reference::<KernelRef>(cursor, "a kernel")?),
            "idle_timeout" => set_once(&mut vm.idle_timeout_seconds, &key, idle_timeout(cursor)?),
            _ if std::mem::replace(&mut vm.nested, true) => Err(repeated(&key)),
            _ => Ok(()),
        }?;
        match vm.memory.zip(vm.memory_max) {
            Some((memory, max)) if memory > max => Err(key.diagnostic(format_args!(
                "`memory` is {memory}, which is more than `memory_max`; raise that from {max}"
            ))),
            _ => Ok(()),
        }
    })
}

fn cpu(cursor: &mut Cursor) -> Parsed<u8> {
    let token = cursor.take();
    let count = token.text.parse().ok().filter(|count| (1..=Builder::MAX_CPUS).contains(count));
    count.ok_or_else(|| token.is_not(&format!("a number from 1 to {}", Builder::MAX_CPUS)))
}

fn memory(cursor: &mut Cursor) -> Parsed<ByteSize> {
    let token = cursor.peek().clone();
    match cursor.parsed("a size, such as 4GiB")? {
        size if size >= Builder::MIN_MEMORY => Ok(size),
        _ => Err(token.is_not(&format!("at least {}", Builder::MIN_MEMORY))),
    }
}

/// Stays text, because a path in it has yet to be resolved.
fn reference<T: FromStr<Err: Display>>(cursor: &mut Cursor, wanted: &str) -> Parsed<String> {
    let token = cursor.value(wanted)?;
    match token.text.parse::<T>() {
        Err(error) if !token.text.starts_with("~/") => Err(token.diagnostic(error)),
        _ => Ok(token.text),
    }
}

fn idle_timeout(cursor: &mut Cursor) -> Parsed<u64> {
    let token = cursor.take();
    match (token.text.as_str(), humantime::parse_duration(&token.text)) {
        ("off" | "0", _) => Ok(0),
        (_, Ok(duration)) if duration.as_secs() >= 60 => Ok(duration.as_secs()),
        _ => Err(token.is_not("`off`, or a duration of at least 1m, such as 30m or 2h")),
    }
}
