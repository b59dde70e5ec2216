//! `clawk kernel`.

use clawk_sandbox::Error;
use clawk_vmm::KernelRef;
use clawk_vmm::internal::Upkeep;
use serde_json::json;

use crate::args::{Format, Kernel};
use crate::host::Host;
use crate::output;

pub fn kernel(host: &Host, command: &Kernel) -> Result<(), Error> {
    match command {
        Kernel::Build => {
            let kernel = host.cache.build_kernel()?;
            output::notice(format_args!(
                "the fast kernel ({}) is ready, and new sandboxes use it",
                kernel.release()
            ));
            Ok(())
        }
        Kernel::List(format) => list(host, *format),
    }
}

fn list(host: &Host, format: Format) -> Result<(), Error> {
    let (kernels, default) =
        (Upkeep(&host.cache).kernels()?, host.cache.cached_kernel(&KernelRef::Default));
    let is_default = |kernel: &clawk_vmm::Kernel| {
        default.as_ref().is_some_and(|default| default.id() == kernel.id())
    };
    if format.json {
        let entry = |kernel: &clawk_vmm::Kernel| {
            let path = kernel.image().to_string_lossy();
            json!({ "name": kernel.name(), "release": kernel.release(), "default": is_default(kernel), "path": path })
        };
        return output::json(json!({ "kernels": kernels.iter().map(entry).collect::<Vec<_>>() }));
    }
    let row = |kernel: &clawk_vmm::Kernel| {
        let default = if is_default(kernel) { "yes" } else { "" };
        [
            kernel.name().into(),
            kernel.release().into(),
            default.into(),
            kernel.image().display().to_string(),
        ]
    };
    output::table_with_header(["NAME", "RELEASE", "DEFAULT", "PATH"], kernels.iter().map(row))
}
