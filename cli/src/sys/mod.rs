//! What differs between host operating systems.

#[cfg(target_os = "macos")]
mod macos;
#[cfg(any(target_os = "macos", test))]
mod signature;

/// Gets this program the right to run VMs, where that takes more than running it. It may start the
/// program afresh, so nothing must have been done yet.
pub fn become_entitled() {
    #[cfg(target_os = "macos")]
    macos::become_entitled();
}

/// The GNU C library would map a heap for each of the many threads that only wait, and take the
/// main one back and forth in small steps. A start is short enough for that to show.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these calls take no pointers, and a setting that is refused changes nothing.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_TOP_PAD, 1 << 20);
    }
}
