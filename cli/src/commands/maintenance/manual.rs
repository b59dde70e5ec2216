//! `clawk man`: the help, as manual pages.

use std::path::Path;
use std::{fs, io};

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clawk_api::Error;
use clawk_message::Context;

use crate::args::Cli;
use crate::output;

pub fn man(folder: Option<&Path>) -> Result<(), Error> {
    let mut root = Cli::command().disable_help_subcommand(true);
    root.build();
    let action = "write the manual";
    match folder {
        Some(folder) => Ok(fs::create_dir_all(folder)
            .and_then(|()| write_all(&root, folder))
            .context(action)?),
        None => output::write(render(&Man::new(root)).context(action)?.as_bytes()),
    }
}

fn write_all(command: &Command, folder: &Path) -> io::Result<()> {
    let page = Man::new(command.clone());
    fs::write(folder.join(page.get_filename()), render(&page)?)?;
    let mut shown = command.get_subcommands().filter(|child| !child.is_hide_set());
    shown.try_for_each(|child| write_all(child, folder))
}

/// Examples are in columns, which man would run together as prose.
fn render(page: &Man) -> io::Result<String> {
    let mut roff = Vec::new();
    page.render(&mut roff)?;
    Ok(String::from_utf8_lossy(&roff).replace(".SH EXTRA\nExamples:\n", ".SH EXAMPLES\n.nf\n"))
}
