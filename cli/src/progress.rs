//! Slow work, as a bar on a terminal and as one plain line elsewhere.

use std::io::{self, IsTerminal};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use clawk_vmm::Progress;
use indicatif::{ProgressBar, ProgressStyle};

use crate::output;

const WITH_TOTAL: &str = "{prefix} [{bar:24}] {bytes}/{total_bytes} {elapsed} {wide_msg}";
const WITHOUT_TOTAL: &str = "{spinner} {prefix} {elapsed} {wide_msg}";

#[derive(Default)]
pub struct Bars(Mutex<Option<ProgressBar>>);

impl Bars {
    fn bar(&self) -> MutexGuard<'_, Option<ProgressBar>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Bars {
    fn start(&self, task: &str, total_bytes: Option<u64>) {
        let bar = total_bytes.map_or_else(ProgressBar::new_spinner, ProgressBar::new);
        if !io::stderr().is_terminal() || bar.is_hidden() {
            return output::notice(task);
        }
        if let Ok(style) = ProgressStyle::with_template(if total_bytes.is_some() {
            WITH_TOTAL
        } else {
            WITHOUT_TOTAL
        }) {
            bar.set_style(style.progress_chars("=> "));
        }
        bar.set_prefix(task.to_owned());
        bar.enable_steady_tick(Duration::from_millis(120));
        *self.bar() = Some(bar);
    }

    fn advance(&self, bytes: u64) {
        self.bar().iter().for_each(|bar| bar.inc(bytes));
    }

    fn detail(&self, line: &str) {
        self.bar().iter().for_each(|bar| bar.set_message(line.replace(char::is_control, " ")));
    }

    fn finish(&self) {
        self.bar().take().iter().for_each(ProgressBar::finish_and_clear);
    }
}
