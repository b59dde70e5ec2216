//! A sandbox's logs and state as one archive, fit for a bug report.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::SystemTime;
use std::{fs, mem};

use clawk_api::Error;
use clawk_config::{Fallback, Value};
use clawk_message::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;

use crate::store::{Record, Sandbox, Status};

/// Listed by name, so that no key or disk gets in by being new.
const FILES: [&str; 6] =
    ["log", "last-run.json", "hooks.json", "denials.json", "connections.jsonl", "signatures.jsonl"];
/// Our own variables with one of these in their names are taken for secrets.
const TELLING_WORDS: [&str; 5] = ["TOKEN", "KEY", "SECRET", "PASSWORD", "PROXY"];
/// A shorter value is more likely a word that the log needs.
const SHORTEST_SECRET: usize = 8;
const REDACTED: &str = "[redacted]";

impl Sandbox {
    /// Writes a `.tar.gz` with its record, status and logs in `folder`, and with `system` as
    /// `system.json`. What cannot be had is replaced by the reason.
    ///
    /// The record loses whatever text its user wrote freely, and the logs lose every secret that
    /// the caller has.
    pub fn dump(&self, folder: &str, system: String, to: impl Write) -> Result<(), Error> {
        let mut secrets = self.ambient_secrets();
        let record = self.record().map(|mut record| {
            secrets.extend(self.redact(&mut record));
            json!(record)
        });
        // Without the record, there is no knowing what to scrub from the logs.
        let logs: &[_] = if record.is_ok() { &FILES } else { &[] };
        let status = self.status().map(|status| match status {
            Status::Running(live) => json!({ "running": live }),
            Status::Stopped { reason, provider } => {
                json!({ "stopped": { "reason": reason, "provider": provider } })
            }
        });
        // A daemon that does not answer is not waited for twice.
        let denials = status.is_ok().then(|| self.denials().map(|denials| json!(denials)));
        let answers = [("record.json", record), ("status.json", status)]
            .into_iter()
            .chain(denials.map(|denials| ("denials.json", denials)))
            .map(|(name, answer)| {
                (
                    name,
                    format!("{:#}\n", answer.unwrap_or_else(|e| json!({ "error": e.to_string() }))),
                )
            });
        let stored = logs.iter().filter_map(|&name| {
            let bytes = fs::read(self.folder().join(name)).ok()?;
            Some((name, String::from_utf8_lossy(&bytes).into_owned()))
        });
        // Of two with one name, the later stays.
        let files: BTreeMap<_, _> =
            stored.chain(answers).chain([("system.json", system)]).collect();

        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        // One may be the start of another.
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        let scrubbed = files.into_iter().map(|(name, text)| {
            let text = secrets.iter().fold(text, |text, secret| text.replace(secret, REDACTED));
            (format!("{folder}/{name}"), text)
        });
        Ok(archive(scrubbed, to).context("write the dump")?)
    }

    fn ambient_secrets(&self) -> Vec<String> {
        let caller = self.home().caller();
        let names = caller.variables.keys().filter_map(|name| name.to_str());
        let is_telling =
            |name: &&str| TELLING_WORDS.iter().any(|word| name.to_uppercase().contains(word));
        let values =
            names.filter(is_telling).filter_map(|name| caller.text(name).map(String::from));
        values.chain(self.home().token().ok().flatten()).collect()
    }

    /// Returns what it took out, and the values that the record refers to.
    fn redact(&self, record: &mut Record) -> Vec<String> {
        let variable = |name: &str| self.home().caller().text(name).map(String::from);
        let mut secrets: Vec<_> = record.all_secrets().into_keys().filter_map(variable).collect();
        let tiers = self.home().plan(record).into_iter().flat_map(|plan| plan.tiers);
        secrets.extend(tiers.flat_map(|tier| tier.blocklists).map(|list| list.url));

        let guest_config = &mut record.guest_config;
        let mut texts: Vec<_> =
            guest_config.instructions.iter_mut().chain(&mut guest_config.memory).collect();
        for entry in &mut guest_config.env {
            match &mut entry.value {
                Value::Literal(text) => texts.push(text),
                Value::Host { name, fallback, .. } => {
                    secrets.extend(variable(name));
                    if let Fallback::Default(text) = fallback {
                        texts.push(text);
                    }
                }
            }
        }
        let hooks = record.on_create.iter_mut().chain(&mut record.on_up);
        texts.extend(hooks.map(|hook| &mut hook.command));
        texts.extend(record.namespace_secrets.values_mut().flat_map(|secret| &mut secret.from));
        let rule_sets = record.policies.values_mut().chain([&mut record.declared]);
        texts.extend(rule_sets.flat_map(|rules| &mut rules.sources));
        secrets.extend(texts.into_iter().map(|text| mem::replace(text, REDACTED.into())));
        secrets
    }
}

fn archive(files: impl Iterator<Item = (String, String)>, to: impl Write) -> io::Result<()> {
    let mut tar = tar::Builder::new(GzEncoder::new(to, Compression::default()));
    for (path, text) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o600);
        header.set_mtime(SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()));
        tar.append_data(&mut header, path, text.as_bytes())?;
    }
    tar.into_inner()?.finish().map(drop)
}
