//! `clawk system`.

use clap::Subcommand;
use clawk_api::{DiskUsage, Result, SystemInfo};
use clawk_vmm::ImageRef;
use indicatif::HumanBytes;
use serde_json::json;

use super::prune;
use crate::args::Format;
use crate::client::Client;
use crate::output;

#[derive(Subcommand)]
pub enum Command {
    /// Describe this host, and what a new sandbox would get
    Info(Format),
    /// Show what takes disk space
    Df(Format),
    /// Remove unused images, kernels, layers, templates, downloads, the standby and leftovers; never a
    /// sandbox or a conversation
    Prune {
        /// Only images, as `clawk image gc` does
        // It stands in for the global `--image`, so clap needs it to have the same type.
        #[arg(long, num_args = 0, default_missing_value = "default")]
        image: Option<ImageRef>,
        #[command(flatten)]
        options: prune::Options,
    },
}

pub fn dispatch(client: &Client, command: Command) -> Result<()> {
    let Client { service, call, .. } = client;
    match command {
        Command::Info(format) => format.print(service.system_info(call)?, info_table),
        Command::Df(format) => format.print(service.disk_usage(call)?, usage_table),
        Command::Prune { image, options } => {
            prune::prune(client, &options, image.is_none(), image.is_none())
        }
    }
}

fn info_table(info: SystemInfo) -> Result<()> {
    let info = json!(info);
    let fields = info.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    output::table(fields.map(|(name, value)| {
        [name.replace('_', " "), value.as_str().map_or(value.to_string(), Into::into)]
    }))
}

fn usage_table(usage: DiskUsage) -> Result<()> {
    let mut rows = Vec::new();
    let mut add = |name: &str, bytes| rows.push([name.into(), HumanBytes(bytes).to_string()]);
    for sandbox in usage.sandboxes {
        add(&format!("sandbox {}", sandbox.name), sandbox.bytes);
    }
    if let Some(standby) = usage.standby {
        let state = if standby.ready {
            format!("{} s left", standby.seconds_left)
        } else {
            "starting".into()
        };
        add(&format!("standby for {} ({state})", standby.workspace.display()), standby.bytes);
    }
    for (name, bytes) in json!(usage.bytes).as_object().into_iter().flatten() {
        add(name, bytes.as_u64().unwrap_or_default());
    }
    add("total", usage.total_bytes);
    output::table_with_header(["WHAT", "SIZE"], rows)
}
