//! `cargo install` cannot give a program entitlements, so clawk signs itself when it first runs.

use std::ffi::c_void;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io, ptr};

use core_foundation::base::{CFType, CFTypeRef, TCFType};
use core_foundation::boolean::CFBoolean;
use core_foundation::string::{CFString, CFStringRef};

use super::signature;
use crate::output::notice;

/// Set for the second start, so that there is never a third.
const JUST_SIGNED: &str = "CLAWK_JUST_SIGNED";

// `Security/SecTask.h`.
#[link(name = "Security", kind = "framework")]
unsafe extern "C" {
    fn SecTaskCreateFromSelf(allocator: *const c_void) -> CFTypeRef;
    fn SecTaskCopyValueForEntitlement(
        task: CFTypeRef,
        entitlement: CFStringRef,
        error: *mut CFTypeRef,
    ) -> CFTypeRef;
}

fn is_entitled() -> bool {
    let name = CFString::from_static_string("com.apple.security.hypervisor");
    // SAFETY: both calls return null, or an object that the caller owns.
    let own =
        |raw: CFTypeRef| (!raw.is_null()).then(|| unsafe { CFType::wrap_under_create_rule(raw) });
    // SAFETY: null stands for the default allocator.
    let Some(task) = own(unsafe { SecTaskCreateFromSelf(ptr::null()) }) else { return false };
    let task_ref = task.as_CFTypeRef();
    let name_ref = name.as_concrete_TypeRef();
    // SAFETY: the task and the name are live, and the error may be null.
    let value = own(unsafe { SecTaskCopyValueForEntitlement(task_ref, name_ref, ptr::null_mut()) });
    value.and_then(|value| value.downcast::<CFBoolean>()).is_some_and(bool::from)
}

pub fn become_entitled() {
    if env::var_os(JUST_SIGNED).is_some() || is_entitled() {
        return;
    }
    let sign_and_restart = || -> io::Result<()> {
        let program = env::current_exe()?.canonicalize()?;
        signature::sign("/usr/bin/codesign".as_ref(), &program)?;
        Err(Command::new(program).args(env::args_os().skip(1)).env(JUST_SIGNED, "1").exec())
    };
    // What needs no VM still works.
    if let Err(error) = sign_and_restart() {
        notice(format_args!(
            "cannot sign myself to run VMs: {error}\n       Run `clawk version` once as the owner of its folder."
        ));
    }
}
