//! What every command starts from: the service, the call, and the global flags.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::thread;

use clawk_api::{Call, Caller, Event, Result, SandboxName, Service, StartOptions};
use clawk_remote::{Place, Router};
use clawk_sandbox::Local;

use crate::args::{Globals, Shape};
use crate::events::Renderer;

#[derive(Clone)]
pub struct Client {
    pub service: Arc<dyn Service>,
    /// The same, with the methods that are about remotes.
    pub router: Router,
    pub call: Call,
    pub renderer: Arc<Renderer>,
    local: Arc<Local>,
    globals: Arc<Globals>,
}

impl Client {
    pub fn new(globals: Globals, place: &Place) -> Result<Self> {
        let caller = Caller { approves: globals.yes, ..Caller::of_this_process() };
        let local = Arc::new(Local::open(&caller, globals.provider)?);
        let router = Router::new(Local::clone(&local), place, globals.namespace.as_ref())?;
        let renderer = Arc::new(Renderer::default());
        let listener = renderer.clone();
        let call = Call::new(caller, move |event| listener.render(event));
        Ok(Self {
            service: Arc::new(router.clone()),
            router,
            call,
            renderer,
            local,
            globals: globals.into(),
        })
    }

    /// A program of this machine, from no folder that a guest can write to.
    pub fn host_command(&self, program: &str) -> std::process::Command {
        self.local.host_command(&self.call, program)
    }

    /// As `--on` has it.
    pub fn remote(&self) -> Option<&str> {
        self.globals.on.as_deref()
    }

    /// The folder of the user's sandboxes.
    #[cfg(feature = "server")]
    pub fn home(&self) -> &std::path::Path {
        self.local.folder()
    }

    pub fn open_in_browser(&self, url: &str) -> Result<(), String> {
        let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
        let chosen =
            self.call.caller.text("BROWSER").and_then(|it| shlex::split(it.split(':').next()?));
        let words = chosen.filter(|words| !words.is_empty()).unwrap_or(vec![usual.into()]);
        let mut command = self.host_command(&words[0]);
        command.args(words[1..].iter().filter(|word| *word != "%s")).arg(url);
        let started = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut browser =
            started.map_err(|error| format!("cannot run {}: {error}; set BROWSER", words[0]))?;
        thread::spawn(move || browser.wait());
        Ok(())
    }

    /// Like [`call`](Self::call), but what the request outputs goes to the receiver.
    pub fn call_that_collects(&self) -> (Call, Receiver<Vec<u8>>) {
        let (pieces, collected) = mpsc::channel();
        let renderer = self.renderer.clone();
        let call = Call::new(self.call.caller.clone(), move |event| match event {
            Event::Output(bytes) => pieces.send(bytes).ok().and(None),
            event => renderer.render(event),
        });
        (call, collected)
    }

    pub fn start_options(&self, shape: &Shape) -> StartOptions {
        let Globals { image, kernel, provider, namespace, strict, no_strict, .. } = &*self.globals;
        StartOptions {
            image: image.as_ref().map(ToString::to_string),
            kernel: kernel.as_ref().map(ToString::to_string),
            provider: provider.as_ref().map(ToString::to_string),
            namespace: namespace.clone(),
            cpus: shape.cpus,
            memory: shape.memory.as_ref().map(ToString::to_string),
            allow: shape.allow.iter().map(ToString::to_string).collect(),
            isolated: shape.isolated,
            strict: (*strict || *no_strict).then_some(*strict),
            ..StartOptions::default()
        }
    }

    /// The sandbox that `words` name, and the rest of them. The first of several is a name if a
    /// sandbox has it, or if it is no `item`: a mistyped name must not count as one for this
    /// directory's sandbox.
    pub fn split_name<'a>(
        &self,
        words: &'a [String],
        is_item: fn(&str) -> bool,
    ) -> (Option<SandboxName>, &'a [String]) {
        if let [first, rest @ ..] = words
            && !rest.is_empty()
            && let Ok(name) = first.parse()
            && (!is_item(first) || self.service.exists(&self.call, &name))
        {
            return (Some(name), rest);
        }
        (None, words)
    }
}
