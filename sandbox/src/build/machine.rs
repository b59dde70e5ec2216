//! The VM in which the commands of one stage run.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::process::ExitStatus;
use std::sync::Mutex;
use std::thread;

use clawk_api::{Code, Error, Event};
use clawk_guest::tool::Tool;
use clawk_message::{Context, sanitize};
use clawk_vmm::{GuestFile, Image, Policy, Vm};

use super::Site;
use super::reach::{let_through, refused_hosts};
use crate::error::vm_error;
use crate::lock::Locked;
use crate::policy::Registries;
use crate::store::Home;
use crate::sys;

/// A step sees the VM's `/dev`, which is no part of its layer.
const SETTINGS: &str = "/dev/.clawk";
/// What makes a client use another bundle of certificates.
const TRUST_VARIABLES: [&str; 7] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
];
/// The host's bundle, on Linux and on macOS.
const BUNDLES: [&str; 3] =
    [clawk_guest::ALL_CERTIFICATES, "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"];
const MAX_LINE: u64 = 4096;
const TAIL_LINES: usize = 20;
/// More than a disk holds.
const MAX_LAYER: u64 = 64 << 30;

pub(super) struct Machine {
    vm: Vm,
    home: Home,
    /// They lead a step's clients to the host's mirrors and certificate authorities.
    pub variables: Vec<(String, String)>,
    /// How many of the stage's layers it has.
    pub layers: usize,
}

/// How a tool has ended.
pub(super) struct Outcome {
    pub status: ExitStatus,
    /// Its last lines, sanitized.
    pub tail: String,
    /// Each as `HOST:PORT`.
    pub refused: Vec<String>,
}

impl Machine {
    pub(super) fn boot(site: Site<'_>, image: &Image) -> Result<Self, Error> {
        let mut builder = (site.machine)().prepared_image(image.clone()).set_image_aside();
        let mut variables = Vec::new();
        let mut files = Vec::new();
        let added = clawk_vmm::host_certificates();
        if !added.is_empty() {
            let public =
                BUNDLES.iter().find_map(|path| std::fs::read(path).ok()).unwrap_or_default();
            files.push(("ca.pem", [&public, &b"\n"[..], added.as_bytes()].concat()));
            files.push((
                "apt.conf",
                format!("Acquire::https::CaInfo \"{SETTINGS}/ca.pem\";\n").into(),
            ));
            variables
                .extend(TRUST_VARIABLES.map(|name| (name.into(), format!("{SETTINGS}/ca.pem"))));
            variables.push(("APT_CONFIG".into(), format!("{SETTINGS}/apt.conf")));
        }
        for (variable, text) in Registries::of(site.home)?.mirror_variables() {
            variables.push((variable.into(), format!("{SETTINGS}/{variable}")));
            files.push((variable, text.into()));
        }
        for (name, content) in files {
            builder = builder.file(GuestFile::new(format!("{SETTINGS}/{name}"), content));
        }
        let vm = builder.hostname("build").confine(sys::CONFINES).boot().map_err(vm_error)?;
        Ok(Self { vm, home: site.home.clone(), variables, layers: 0 })
    }

    pub(super) fn set_policy(&self, policy: Policy) {
        self.vm.set_policy(policy);
    }

    /// Runs a tool that has no reason to fail.
    pub(super) fn transfer(
        &self,
        tool: &Tool,
        input: impl Read + Send,
        output: Option<&File>,
    ) -> Result<(), Error> {
        let Outcome { status, tail, .. } = self.run(tool, input, output)?;
        if !status.success() {
            return Err(Error::new(Code::CommandFailed, format!("cannot move a layer: {tail}")));
        }
        Ok(())
    }

    /// Its stdout goes to `output`. All else that it prints is shown as progress.
    pub(super) fn run(
        &self,
        tool: &Tool,
        mut input: impl Read + Send,
        output: Option<&File>,
    ) -> Result<Outcome, Error> {
        let began = std::time::SystemTime::now();
        let mut child = self.vm.tool().and_then(|mut it| it.as_root().spawn()).map_err(vm_error)?;
        let streams = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((mut stdin, stdout), stderr) = streams.ok_or_else(Error::stopped)?;
        let tail = Mutex::default();
        thread::scope(|scope| {
            // If the tool stops reading, it says why.
            scope.spawn(move || {
                clawk_guest::framing::write(&mut stdin, tool)?;
                let mut stdin = io::BufWriter::with_capacity(64 << 10, stdin);
                io::copy(&mut input, &mut stdin).and_then(|_| stdin.flush())
            });
            scope.spawn(|| show(&self.home, stderr, &tail));
            match output {
                Some(file) => clawk_api::relay(stdout.take(MAX_LAYER), file),
                None => show(&self.home, stdout, &tail),
            }
        })
        .context("take a step's output")?;
        let status = child.wait().map_err(vm_error)?;
        let tail = Vec::from(std::mem::take(&mut *tail.locked())).join("\n  ");
        Ok(Outcome { status, tail, refused: refused_hosts(&self.vm, began) })
    }

    /// Meanwhile lets the guest reach the web servers that no rule mentions.
    pub(super) fn trusting<T>(&self, work: impl FnOnce() -> T) -> T {
        let_through(&self.vm, work).0
    }
}

/// Reports each line as progress, and keeps the last ones in `tail`.
pub(crate) fn show(
    home: &Home,
    output: impl Read,
    tail: &Mutex<VecDeque<String>>,
) -> io::Result<()> {
    let mut output = BufReader::new(output);
    let mut bytes = Vec::new();
    while (&mut output).take(MAX_LINE).read_until(b'\n', &mut bytes)? > 0 {
        let text = String::from_utf8_lossy(&bytes);
        let line = sanitize(text.trim().rsplit('\r').next().unwrap_or_default().replace('\t', " "));
        bytes.clear();
        if !line.is_empty() {
            home.call.send(Event::TaskDetail(line.clone()));
            let mut tail = tail.locked();
            tail.push_back(line);
            if tail.len() > TAIL_LINES {
                tail.pop_front();
            }
        }
    }
    Ok(())
}
