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
