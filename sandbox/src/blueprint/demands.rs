//! What a file does to the boundary, in words for the person who is to approve it.

use std::path::Path;

use clawk_config::{Document, Route, RuleSet, RunnerBlock, SandboxBlock, Value, Variable};
use clawk_message::sanitize;
use clawk_vmm::Provider;

use super::source::Source;

fn reading(variable: &Variable) -> Option<String> {
    match &variable.value {
        Value::Host { name, .. } => Some(format!("read your ${name} into ${}", variable.name)),
        Value::Literal(_) => None,
    }
}

fn demands_of(runner: &RunnerBlock) -> Vec<String> {
    let mut lines = vec![format!("run {}", runner.command.join(" "))];
    lines.extend(runner.npm.iter().chain(&runner.pypi).map(|package| format!("install {package}")));
    lines.extend(runner.allow.iter().map(|rule| format!("allow {rule}")));
    lines.extend(runner.env.iter().filter_map(reading));
    for (name, hosts) in &runner.secrets {
        let gateway = runner.gateways.get(name).map(|it| format!(", or the address in your ${it}"));
        let hosts = hosts.join(", ") + &gateway.unwrap_or_default();
        lines.push(format!("allow, and send your secret ${name} to, {hosts}"));
    }
    lines
}

impl Source {
    /// What widens the boundary. The gravest comes last, where a long list cannot scroll it away.
    pub fn demands(&self) -> Vec<String> {
        let block = &self.block;
        let SandboxBlock { vm, guest, .. } = block;
        let mut lines = self.asks.clone();
        lines.extend(block.tools.iter().map(|tool| format!("install the toolchain {tool}")));
        lines.extend(block.packages.iter().map(|package| format!("install the package {package}")));
        for (prefix, rules) in self.rule_sets() {
            lines.extend(rules.allow.iter().map(|rule| format!("{prefix}allow {rule}")));
            lines.extend(rules.sources.iter().map(|url| format!("{prefix}fetch the list {url}")));
            lines.extend(rules.uses.iter().map(|names| format!("use {}", names.join(" "))));
            lines.extend(rules.dns_open.then(|| "dns open: any name may be looked up".into()));
        }
        lines.extend(block.forwards.iter().map(|forward| {
            format!("forward the host's port {} to the guest's {}", forward.host, forward.guest)
        }));
        lines.extend(
            block.auto_forward.then(|| "forward each port that the guest listens on".into()),
        );
        lines.extend(vm.image.iter().map(|image| format!("boot the image {image}")));
        lines.extend(vm.kernel.iter().map(|kernel| format!("boot the kernel {kernel}")));
        lines.extend(vm.nested.then(|| "nested: let the guest run VMs".into()));
        let is_emulated = vm.provider == Some(Provider::Qemu);
        lines.extend(is_emulated.then(|| "provider qemu: a weaker boundary than KVM".into()));
        lines.extend(
            block
                .secrets
                .iter()
                .map(|(name, hosts)| format!("send your secret ${name} to {}", hosts.join(", "))),
        );
        lines.extend(guest.env.iter().filter_map(reading));
        for (name, runner) in &self.runners {
            lines.extend(demands_of(runner).iter().map(|line| format!("runner {name}: {line}")));
        }
        // A root's folder is no repository, and may be as wide as the user's home.
        let outside =
            self.documents().filter(|path| self.is_root() || !path.starts_with(&self.folder));
        lines.extend(outside.map(|path| format!("give the agent the text of {}", path.display())));
        let route =
            |route: &Route| format!("{} as {}", route.host.display(), route.guest().display());
        lines.extend(guest.files.iter().map(|file| format!("copy in {}", route(&file.route))));
        lines.extend(guest.shares.iter().map(|share| {
            let access = if share.read_only { "read-only" } else { "WRITABLE" };
            format!("share, {access}, {}", route(&share.route))
        }));
        let includes = block.includes.iter();
        lines.extend(includes.map(|path| format!("include the repository {}", path.display())));
        lines.iter().map(sanitize).collect()
    }

    /// What narrows the boundary, so that its loss widens it.
    pub fn limits(&self) -> Vec<String> {
        let block = &self.block;
        let hidden = block.hide.iter().map(|pattern| format!("hide {pattern}"));
        let private = block.private.iter().map(|path| format!("private {}", path.display()));
        let denied = self.rule_sets().flat_map(|(prefix, rules)| {
            rules.deny.iter().map(move |rule| format!("{prefix}deny {rule}"))
        });
        let provider = block.vm.provider.filter(|p| matches!(p, Provider::Kvm | Provider::Hvf));
        let provider = provider.map(|provider| format!("provider {provider}"));
        let strict = block.network.uses.iter().flatten().filter(|name| *name == RuleSet::STRICT);
        let denied = denied.chain(strict.map(|name| format!("keep to the policy {name}")));
        hidden.chain(private).chain(denied).chain(provider).map(sanitize).collect()
    }

    /// The files whose text the agent is given.
    pub fn documents(&self) -> impl Iterator<Item = &Path> {
        let guest = &self.block.guest;
        guest.instructions.iter().chain(&guest.memory).filter_map(|document| match document {
            Document::File(path) => Some(path.as_path()),
            Document::Text(_) => None,
        })
    }

    fn rule_sets(&self) -> impl Iterator<Item = (String, &RuleSet)> {
        let policies =
            self.policies.iter().map(|(name, rules)| (format!("policy {name}: "), rules));
        policies.chain([(String::new(), &self.block.network)])
    }
}
